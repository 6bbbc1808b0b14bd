//! Commands that most tests of a stack repeat.

use crate::{Host, Outcome};

impl Host<'_> {
    /// Runs `steading` with these arguments.
    pub fn steading(&self, arguments: &str) -> Outcome {
        self.run(&format!("steading {arguments}"))
    }

    /// Applies the spec, and checks that the next plan is empty.
    #[track_caller]
    pub fn converge(&self, spec: &str) {
        self.apply(spec, "").exits(0);
        self.assert_settled(spec);
    }

    #[track_caller]
    pub fn assert_settled(&self, spec: &str) {
        self.write("s.yaml", spec);
        self.steading("plan s.yaml").exits(0).says("no changes");
    }
}
