//! Macros that state a library's items. Each compiles only while its item is as stated.

/// `Type: [Trait + Trait];`
macro_rules! implements {
    ($($type:ty: [$($bounds:tt)+];)*) => {$(
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            check::<$type>();
        };
    )*};
}

/// `Type { field: Type }`
macro_rules! fields {
    ($($type:ty { $($name:tt: $field:ty),* $(,)? })*) => {$($(
        // Unlike a reference, a pointer is not coerced through `Deref`.
        const _: fn(&$type) -> *const $field = |it| &raw const it.$name;
    )*)*};
}

/// `Type { Variant, Variant }`, for variants without fields.
macro_rules! variants {
    ($($type:ident { $($name:ident),* $(,)? })*) => {$($(
        const _: fn($type) -> bool = |it| matches!(it, $type::$name);
    )*)*};
}

/// `Type::function[generics](argument: Type) -> Type;`
macro_rules! functions {
    ($(
        $type:ident::$name:ident $([$($generics:tt)*])? ($($argument:ident: $input:ty),* $(,)?) $(-> $output:ty)?;
    )*) => {$(
        const _: () = {
            #[allow(dead_code, reason = "it only has to compile")]
            fn check<$($($generics)*)?>($($argument: $input),*) $(-> $output)? {
                $type::$name($($argument),*)
            }
        };
    )*};
}

/// `module { CONSTANT = b"text" }`, for constants of the type `&str`.
macro_rules! constants {
    ($($module:ident { $($name:ident = $text:literal),* $(,)? })*) => {$($(
        const _: () = assert!(matches!(str::as_bytes($module::$name), $text));
    )*)*};
}
