//! Runs `outfitter render` on files.

use std::process::Command;

use tempfile::TempDir;

use crate::case::*;

/// A directory with a composite, and below it one for modules.
pub struct Desk(pub TempDir);

impl Desk {
    pub fn new() -> Self {
        kcl_python();
        let desk = Self(TempDir::new().unwrap());
        desk.write("modules/.keep", "");
        desk.write(
            "xr.yaml",
            "{apiVersion: a.io/v1, kind: XBundle, metadata: {name: x}, spec: {size: 2.0}}",
        );
        desk
    }

    pub fn write(&self, name: &str, content: &str) -> String {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// A stand-in for Python. The worker's code is its fourth argument.
    pub fn python(&self, script: &str) -> String {
        let path = self.write(
            "python",
            &format!("#!/bin/sh\nPYTHON={}\n{script}\n", kcl_python().display()),
        );
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        path
    }

    /// The documents, or else the error. Each of `steps` is the spec of a KCLInput.
    pub fn render(&self, steps: &[Value], flags: &[&str]) -> Result<Vec<Value>, String> {
        let step = |(index, spec)| json!({"step": format!("s{index}"), "functionRef": {"name": "function-kcl"}, "input": {"spec": spec}});
        self.render_pipeline(&steps.iter().enumerate().map(step).collect(), flags)
    }

    pub fn render_pipeline(&self, pipeline: &Value, flags: &[&str]) -> Result<Vec<Value>, String> {
        self.write(
            "composition.json",
            &composition("a.io", "c", "", "")
                .with(json!({"spec": {"pipeline": pipeline}}))
                .to_string(),
        );
        let mut command = Command::new(binary());
        command
            .current_dir(self.0.path())
            .env("PRIVATE", "HUSH")
            .args([
                "render",
                "xr.yaml",
                "composition.json",
                "--kcl-modules=modules",
            ]);
        let output = command.args(flags).output().unwrap();
        if output.status.success() {
            Ok(documents(&output.stdout))
        } else {
            Err(text(&output.stderr))
        }
    }

    /// The value of an expression, after the `prelude`.
    pub fn value(&self, prelude: &str, expression: &str, spec: Value) -> Result<Value, String> {
        let source =
            format!("{prelude}\nitems = [{{**option('params').dxr, status.value = {expression}}}]");
        Ok(
            self.render(&[json!({"source": source}).with(spec)], &[])?[0]["status"]["value"]
                .clone(),
        )
    }
}
