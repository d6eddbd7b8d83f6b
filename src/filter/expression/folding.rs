//! What `(?i)` costs a pattern's compiler, which looks up each character of a class. No limit of size bounds that.

use regex_syntax::ast::{self, Ast, ClassSetItem, Flag, Flags, Visitor};

/// A range of more characters than this is wide.
const NARROW_CHARACTERS: u32 = 1000;

#[derive(Default)]
struct Census {
    ignores_case: bool,
    wide_classes: usize,
}

/// How many wide classes the pattern has, if it ignores case anywhere. Each can take some milliseconds.
pub fn folded_classes(pattern: &str) -> usize {
    // A syntax error is for the compiler to report.
    let Ok(syntax) = ast::parse::Parser::new().parse(pattern) else { return 0 };
    let Ok(count) = ast::visit(&syntax, Census::default());
    count
}

impl Census {
    fn note(&mut self, flags: Option<&Flags>) {
        self.ignores_case |= flags.and_then(|flags| flags.flag_state(Flag::CaseInsensitive)) == Some(true);
    }
}

impl Visitor for Census {
    type Output = usize;
    type Err = std::convert::Infallible;

    fn finish(self) -> Result<usize, Self::Err> {
        Ok(if self.ignores_case { self.wide_classes } else { 0 })
    }

    fn visit_pre(&mut self, syntax: &Ast) -> Result<(), Self::Err> {
        match syntax {
            Ast::Flags(set) => self.note(Some(&set.flags)),
            Ast::Group(group) => self.note(group.flags()),
            Ast::ClassUnicode(_) => self.wide_classes += 1,
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Self::Err> {
        let is_wide = match item {
            ClassSetItem::Unicode(_) | ClassSetItem::Bracketed(_) => true,
            ClassSetItem::Perl(class) => class.negated,
            ClassSetItem::Ascii(class) => class.negated,
            ClassSetItem::Range(range) => u32::from(range.end.c) - u32::from(range.start.c) > NARROW_CHARACTERS,
            ClassSetItem::Empty(_) | ClassSetItem::Literal(_) | ClassSetItem::Union(_) => false,
        };
        self.wide_classes += usize::from(is_wide);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_wide_classes_that_may_ignore_case_count() {
        let patterns =
            [r"\p{Any}[\s\S]", r"(?i)[a-z0-9][\w.]\S[^a]", r"(?i)\pL[\s\S]", r"(?i:[\x00-\x{10FFFF}][a[^b]])"];
        assert_eq!(patterns.map(folded_classes), [0, 0, 2, 2]);
    }
}
