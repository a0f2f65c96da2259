use serde_json::json;

use super::*;

fn ask(query: &str) -> Result<bool, QueryError> {
    let conditions = json!([{"type": "Odd"}, {"type": "Ready", "status": "True"}]);
    let many: Vec<_> = (0..100).collect();
    let status = json!({"ok": true, "replicas": 2, "conditions": conditions, "many": many});
    holds(query, &json!({"data": {"key": "HUSH"}, "status": status}))
}

#[test]
fn standard_cel_keeps_its_meaning_under_the_meter() {
    for query in [
        "object.status.ok",
        "object.status.conditions.map(c, c.type).join(', ') + ['a', 'b'].join() == 'Odd, Readyab'",
        "' A-b '.trim().lowerAscii().replace('-', '_').upperAscii().substring(1) == '_B'",
        "'b,a,c'.split(',').sort() == ['a', 'b', 'c'] && 'aaa'.replace('a', 'b', 2) == 'bba'",
        "base64.encode(bytes('hi')) == 'aGk=' && string(base64.decode('aGk=')) == 'hi'",
        "object.?spec.?size.orValue(3) + object.status[?'replicas'].orValue(0) == 5",
        "object.status.replicas + 1 == 3 && !has(object.spec)",
        "object.status.conditions.exists(c, c.status == 'True' \
             && c.type in ['Ready', 'Available'])",
        "object.status.many.filter(n, n % 2 == 0).map(n, {'n': n}).size() == 50",
        "object.status.many.all(a, object.status.many.exists_one(b, a == b))",
        "object.data.key.matches('^H.*') \
             && timestamp('2026-01-01T00:00:00Z') > timestamp('2025-01-01T00:00:00Z')",
    ] {
        assert_eq!(
            (ask(query), ask(&format!("!({query})"))),
            (Ok(true), Ok(false)),
            "{query}"
        );
    }
}

#[test]
fn an_error_names_its_cause_and_no_value() {
    for (query, cause) in [
        ("object.status.", "not valid at 1:"),
        ("object.spec.ok", "no such key: spec"),
        ("object.data[object.data.key] == 1", "no such key"),
        ("self.ok", "undeclared reference to self"),
        ("lists.range(9) == []", "range is not available"),
        ("base64.decode(object.data.key + '!') == b''", "fails"),
        ("object.data.key", "must yield a bool"),
        ("int(object.data.key) == 1", "fails"),
        ("[1].join(object.data.key) == ''", "fails"),
        ("object.data.key + 1 == 1", "fails"),
    ] {
        let error = ask(query).unwrap_err().to_string();
        assert!(
            error.contains(cause) && !error.contains("HUSH"),
            "{query}: {error}"
        );
    }
}

#[test]
fn a_costly_query_is_stopped() {
    let nested = format!(
        "{}true{}",
        "object.status.many.all(n, ".repeat(8),
        ")".repeat(8)
    );
    let doubled = |step: &str| {
        format!(
            "['ab']{}.size() == 1 || true",
            format!(".map(x, {step})").repeat(60)
        )
    };
    for query in [
        nested,
        doubled("x + x"),
        doubled("x.replace('', x)"),
        doubled("base64.encode(bytes(x))"),
        doubled("x.split('').join('ab')"),
        doubled("[x, x]"),
        doubled("{1: x, 2: x}"),
    ] {
        assert!(
            ask(&query).unwrap_err().to_string().contains("too costly"),
            "{query}"
        );
    }
    assert!(
        ask(&"(".repeat(2000)).is_err()
            && ask(&"1+".repeat(3000))
                .unwrap_err()
                .to_string()
                .contains("4096 bytes")
    );
    assert_eq!(ask(&format!("{}0 == 90", "1+".repeat(90))), Ok(true));
    assert!(
        ask(&format!("{}0", "1+".repeat(2000)))
            .unwrap_err()
            .to_string()
            .contains("limit of 96")
    );
}

#[test]
fn a_loop_over_a_map_takes_its_keys_in_order() {
    for query in [
        "{'d': 1, 'b': 1, 'e': 1, 'a': 1, 'c': 1}.map(k, k) == ['a', 'b', 'c', 'd', 'e']",
        "object.status.filter(k, k != 'ok') == ['conditions', 'many', 'replicas']",
        "[{3: 0, 1: 0, 20: 0, 2: 0}].map(m, m.map(k, k > 1, k)) == [[2, 3, 20]]",
    ] {
        for _ in 0..10 {
            assert_eq!(ask(query), Ok(true), "{query}");
        }
    }
}

#[test]
fn usual_patterns_and_optional_values_are_within_the_budget() {
    for query in [
        r"matches('Zürich-1', '(?i)^\\pL+-[0-9]\\b') && !'ab'.matches('^b')",
        r"object.status.many.all(a, object.status.many.all(b, string(b).matches('^\\w{1,8}$')))",
        "object.status.many.all(n, string(n).matches('^' + string(n) + '$'))",
        "optional.of(object.data).key.hasValue() && optional.none().orValue(1) == 1",
        "type(object.data) == map && size(object.status.many) == 100",
    ] {
        assert_eq!(ask(query), Ok(true), "{query}");
    }
    let error = ask("'a'.matches('(')").unwrap_err().to_string();
    assert!(error.contains("matches refuses its arguments"), "{error}");
}

/// There is no deadline here, so it is the count of steps that ends each of these.
#[test]
fn the_work_inside_a_call_is_counted() {
    let input = json!({"text": "a".repeat(1 << 20), "list": vec![0; 100_000], "few": vec![0; 999]});
    let in_a_loop = |test: &str| format!("object.few.all(n, {test} || true)");
    let patterns: Vec<_> = (60..120)
        .map(|count| format!(r"'a'.matches('\\pL{{{count}}}')"))
        .collect();
    for query in [
        patterns.join(" || "),
        "object.text.matches('(a{1,40}){1,40}b')".into(),
        "'a'.matches(object.text)".into(),
        format!(r"'a'.matches('(?i){}')", r"\\p{Any}".repeat(400)),
        in_a_loop("object.text.contains('b')"),
        in_a_loop("size(bytes(object.text)) == 0"),
        in_a_loop("object.text < object.text"),
        in_a_loop("object.list == object.list"),
        in_a_loop("1 in object.list"),
        in_a_loop("object.list - 1 == 0"),
        in_a_loop("optional.of(object.list).hasValue()"),
        in_a_loop("size({object.text: 1}) == 0"),
        format!("['ab']{} == []", ".map(x, optional.of([x, x]))".repeat(60)),
    ] {
        let compiled = Query::compile(&query).unwrap();
        let result = on_large_stack(|| {
            let meter = Meter::without_deadline();
            Evaluator::new(&[("object", &input)], meter)?.resolve(&compiled)
        });
        assert_eq!(result, Ok(Err(QueryError::TooCostly)), "{query}");
    }
}

#[test]
fn the_sources_of_a_set_share_a_budget() {
    let input = json!("a".repeat(8 << 20));
    let queries = [Query::compile("size([text])").unwrap()];
    let mut budget = RenderingBudget::start();
    let mut results = (0..20).map(|_| evaluate(&queries, &[("text", &input)], &mut budget));
    assert!(results.next().unwrap().is_ok());
    let failed = results.find_map(Result::err).unwrap();
    assert_eq!(failed.error, QueryError::SetTooCostly);
}

#[test]
fn a_name_that_nothing_defines_is_found_without_a_value() {
    let unknown = |query| {
        let name = Query::compile(query).unwrap().unknown_name(&["cluster"]);
        name.map(|name| name.to_string())
    };
    for query in [
        "cluster.a.map(x, cluster.b.filter(y, x == y && has(y.z)))",
        "type(cluster) == map && type(cluster.t) == google.protobuf.Timestamp",
        "string(base64.decode(cluster.?a.orValue('').trim())).split(',').sort()",
        "optional.of(.cluster.a).orValue(int('1')) in [-1]",
        "cluster.name.matches('a') ? matches('a', 'b') : !cluster.a[0]",
    ] {
        assert_eq!(unknown(query), None, "{query}");
    }
    for (query, expected) in [
        ("HOME", "variable HOME"),
        ("true || has(clusters.metadata.name)", "variable clusters"),
        ("cluster.a.all(x, true) && x", "variable x"),
        ("x.all(x, true)", "variable x"),
        ("{'a': [cluster.b[index]]}", "variable index"),
        ("cluster.a.map(x, x.upper())", "function upper"),
        ("lower(cluster.name).size()", "function lower"),
        ("contains(cluster.name, 'a')", "function contains"),
        ("math.greatest(1, 2)", "variable math"),
        ("values.size()", "variable values"),
    ] {
        assert_eq!(unknown(query).as_deref(), Some(expected), "{query}");
    }
}
