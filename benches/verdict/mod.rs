//! Says whether a figure meets its target.

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub fn judge(self, what: &str, figure: f64) {
        let (is_met, bound) = match self {
            Self::AtLeast(least) => (figure >= least, format!("at least {least}")),
            Self::AtMost(most) => (figure <= most, format!("at most {most}")),
        };
        println!("{}: {what}: {figure:.2}, and the target is {bound}", if is_met { "met" } else { "MISSED" });
    }
}
