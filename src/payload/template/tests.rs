use proptest::prelude::*;
use serde_json::json;

use super::Sensitivity::{Confidential, Public};
use super::*;

fn render(object: Value, sensitivity: Sensitivity) -> Result<Value, TemplateError> {
    let labels = json!({"zone": "no", "a/b": "x: [1]\n---", "again": "${cluster}"});
    let cluster = json!({"metadata": {"name": "east", "labels": labels}, "spec": {"size": 3}});
    let mut expressions = Expressions::default();
    let mut size = SetBudget::default();
    match expressions.adopt(object, sensitivity, &mut size)? {
        Adopted::Templated(template) => {
            let values = expressions.evaluate(
                &cluster,
                &json!({}),
                &mut RenderingBudget::start(),
                &mut size,
            )?;
            expressions.fill(&template, &values)
        }
        Adopted::Plain(plain) => Ok(plain),
    }
}

#[test]
fn one_expression_keeps_its_type_and_text_stays_text() {
    for (written, expected) in [
        ("${cluster.spec.size}", json!(3)),
        ("${ cluster.spec.size > 2 }", json!(true)),
        (
            "n=${cluster.spec.size} in ${cluster.metadata.name}",
            json!("n=3 in east"),
        ),
        ("${cluster.metadata.labels.zone}", json!("no")),
        ("${cluster.metadata.labels['a/b']}", json!("x: [1]\n---")),
        ("${cluster.metadata.labels.again}", json!("${cluster}")),
        (
            "${{'k': [cluster.metadata.name, '}\\'']}}",
            json!({"k": ["east", "}'"]}),
        ),
        (
            "$${HOME} $HOME $(X) $$ {}",
            json!("${HOME} $HOME $(X) $$ {}"),
        ),
    ] {
        assert_eq!(
            render(json!({"v": [written]}), Public),
            Ok(json!({"v": [expected]})),
            "{written}"
        );
    }
    assert_eq!(
        render(json!({"${cluster.metadata.name}.conf": 1}), Public),
        Ok(json!({"east.conf": 1}))
    );
}

#[test]
fn an_error_names_the_expression() {
    for (written, cause) in [
        (
            "${cluster.metadata.labels.ring}",
            "${cluster.metadata.labels.ring}: the CEL query fails: no such key: ring",
        ),
        ("${HOME}", "it can use cluster and values"),
        ("${VAR:=x}", "${VAR:=x}: the CEL query is not valid"),
        ("${cluster", "has no closing }"),
        ("a ${cluster.spec}", "${cluster.spec}: only text"),
    ] {
        let error = render(json!({"v": written}), Public)
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{written}: {error}");
    }
    assert!(
        render(json!({"east": 1, "${cluster.metadata.name}": 2}), Public)
            .unwrap_err()
            .to_string()
            .contains("two keys")
    );
}

#[test]
fn no_part_of_an_expression_from_a_secret_is_repeated() {
    for (password, cause) in [
        ("pa${HUSH}", "unknown variable or function"),
        ("pa${cluster.HUSH()}", "unknown variable or function"),
        ("pa${cluster.spec HUSH}", "is not valid"),
        ("${cluster.spec.env == 'prod' ? 'HUSH' : ''}", "no such key"),
        ("${cluster.spec['HUSH']}", "no such key"),
        ("${int(cluster.metadata.name + 'HUSH')}", "wrong type"),
        ("a${[cluster.spec, 'HUSH']}", "only text"),
    ] {
        let named = |kind| json!({"kind": kind, "metadata": {"name": format!("db-{password}")}});
        for result in [
            render(named("Pod"), Confidential),
            render(named("Secret"), Public),
        ] {
            let error = result.unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains(" db-"), "{error}");
            assert!(!error.contains("HUSH"), "{error}");
        }
    }
}

#[test]
fn the_values_that_expressions_add_are_limited() {
    let maps = format!("${{[{}]}}", "{},".repeat(1000));
    assert!(render(json!(vec![&maps; 10]), Public).is_ok());
    assert_eq!(
        render(json!(vec![&maps; 101]), Public),
        Err(crate::payload::SetLimit::TemplateValues.into())
    );
}

#[test]
fn a_small_template_cannot_render_without_end() {
    let large = format!(
        "${{['{}']{}[0]}}",
        "x".repeat(1000),
        ".map(x, x + x)".repeat(8)
    );
    assert!(
        render(json!({"v": vec![large; 100]}), Public)
            .unwrap_err()
            .to_string()
            .contains("renders past the limit")
    );
}

proptest! {
    #[test]
    fn any_text_renders_or_is_refused_and_escaped_text_stays(
        text in r#"[${}'"\\a1é. ]{0,16}"#,
    ) {
        drop(render(json!([text]), Public));
        let escaped = text.replace("${", "$${");
        prop_assert_eq!(render(json!([escaped]), Public), Ok(json!([text])));
    }
}
