use super::*;
use gaterook_config::Env;
use gaterook_core::Concealment;
use proptest::collection::vec;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

/// What a pipeline over `people` does: why it is forbidden, or whether it probes and how each field of `shown` is hidden.
fn judge(pipeline: &str, shown: Value) -> String {
    let mut connection = Connection::new("mongodb://h/d".parse().unwrap(), Env::Dev);
    connection.deny.insert("payroll".parse().unwrap());
    connection.mask.extend(["people.ssn", "d.people.cards.number"].map(|rule| rule.parse().unwrap()));
    let view = |on: &str, pipeline| Arc::new(Shape::View { on: on.into(), pipeline });
    let mut catalogue = Catalogue::from([
        ("wages".into(), view("people", json!([{"$unionWith": "payroll"}]))),
        ("roster".into(), view("people", json!([{"$match": {"ssn": {"$gt": "5"}}}, {"$set": {"code": "$ssn"}}]))),
        ("loop".into(), view("loop", json!([]))),
    ]);
    catalogue.extend(["people", "o", "x"].map(|name| (name.into(), Arc::new(Shape::PLAIN))));
    let (rules, mut pipeline) = (Rules::new(&connection), serde_json::from_str(&format!("[{pipeline}]")).unwrap());
    let mut walk = Walk::new(&rules, "d", &catalogue, &[]);
    let marks =
        refuse_code(&pipeline).and(walk.collection("people")).and_then(|marks| walk.pipeline(marks, &mut pipeline));
    let mut found = Vec::new();
    if let Err(why) = marks.map(|marks| marks.locate(&shown, "", &mut found)) {
        return why;
    }
    let how = |(pointer, how): (String, _)| {
        format!("{pointer} {}", if matches!(how, Concealment::Field(_)) { "tagged" } else { "hidden" })
    };
    walk.probe
        .map(|_| "probes".into())
        .into_iter()
        .chain(found.into_iter().map(how))
        .collect::<Vec<String>>()
        .join(", ")
}

#[test]
fn nothing_leaves_scope_or_writes_however_it_is_nested() {
    for (pipeline, why) in [
        (
            r#"{"$facet": {"a": [{"$lookup": {"from": "x", "as": "x", "pipeline": [{"$unionWith": {"coll": "Payroll"}}]}}]}}"#,
            "out of scope",
        ),
        (r#"{"$graphLookup": {"from": "payroll"}}"#, "out of scope"),
        (r#"{"$lookup": {"from": "wages"}}"#, "`wages` is out of scope"),
        (r#"{"$lookup": {"from": {"db": "local", "coll": "oplog.rs"}}}"#, "same database"),
        (r#"{"$unionWith": {"db": "other", "coll": "a"}}"#, "another database"),
        (r#"{"$unionWith": "system.profile"}"#, "closed"),
        (r#"{"$unionWith": "loop"}"#, "too deeply"),
        (r#"{"$unionWith": {"pipeline": [{"$currentOp": {}}]}}"#, "not a stage"),
        (r#"{"$facet": {"a": [{"$merge": "x"}]}}"#, "writes"),
        (r#"{"$match": {"$or": [{"$expr": {"$function": {}}}]}}"#, "JavaScript"),
        (r#"{"$limit": 1, "$skip": 1}"#, "exactly one key"),
    ] {
        let said = judge(pipeline, json!({}));
        assert!(said.contains(why), "{pipeline}: {said}");
    }
}

#[test]
fn a_masked_field_is_followed_and_no_guess_is_tagged_or_tested() {
    let (flat, nested) = (json!({"x": 1}), json!({"x": [{"ssn": 1, "code": 1, "name": 1}]}));
    for (pipeline, shown, answer) in [
        (
            r#"{"$match": {"name": "a", "cards": {"$size": 1}, "ssn": {"$exists": true}}}, {"$sort": {"name": 1}}"#,
            &flat,
            "",
        ),
        (r#"{"$match": {"cards": {"$elemMatch": {"kind": "visa"}}, "password": "a"}}"#, &flat, ""),
        (r#"{"$project": {"x": {"$size": "$cards"}}}"#, &flat, ""),
        (r#"{"$project": {"y": "$ssn"}}, {"$set": {"x": "$y"}}"#, &flat, "/x tagged"),
        (r#"{"$unwind": "$cards"}, {"$replaceWith": {"x": "$cards.number"}}"#, &flat, "/x tagged"),
        (r#"{"$group": {"_id": "$ssn", "x": {"$push": "$$ROOT"}}}"#, &nested, "/x/0/ssn tagged"),
        (
            r#"{"$lookup": {"from": "roster", "as": "x"}}, {"$set": {"x": {"$first": "$x"}}}"#,
            &nested,
            "/x/0/ssn tagged, /x/0/code tagged",
        ),
        (r#"{"$project": {"x": "$login.password"}}"#, &flat, "/x hidden"),
        (r#"{"$project": {"x": {"$concat": ["$ssn", ""]}}}"#, &flat, "probes, /x hidden"),
        (r#"{"$project": {"x": {"$objectToArray": "$$ROOT"}}}"#, &flat, "probes, /x hidden"),
        (r#"{"$project": {"x": {"$getField": "ssn"}}}"#, &flat, "probes, /x hidden"),
        (r#"{"$project": {"x": {"$meta": "indexKey"}}}"#, &flat, "probes, /x hidden"),
        (
            r#"{"$group": {"_id": 1, "x": {"$top": {"output": "$name", "sortBy": {"ssn": 1}}}}}"#,
            &flat,
            "probes, /x hidden",
        ),
        (
            r#"{"$lookup": {"from": "o", "let": {"v": "$ssn"}, "pipeline": [{"$project": {"code": "$$v"}}], "as": "x"}}"#,
            &nested,
            "/x/0/code tagged",
        ),
        (r#"{"$project": {"x": {"$map": {"input": "$cards", "as": "c", "in": "$$c.number"}}}}"#, &flat, "/x tagged"),
        (r#"{"$project": {"x": {"$map": {"input": "$cards", "as": "CURRENT", "in": "$number"}}}}"#, &flat, "/x tagged"),
        (
            r#"{"$project": {"x": {"$filter": {"input": "$cards", "cond": "$$this.number"}}}}"#,
            &flat,
            "probes, /x hidden",
        ),
        (r#"{"$project": {"x": {"$ifNull": ["$ssn", "123"]}}}"#, &flat, "probes, /x hidden"),
        (r#"{"$project": {"name": 1}}, {"$set": {"x": {"$meta": "indexKey"}}}"#, &flat, "probes, /x hidden"),
        (r#"{"$project": {"x": {"$getField": {"field": "$name", "input": "$o"}}}}"#, &flat, "probes, /x hidden"),
        (r#"{"$setWindowFields": {"output": {"x": {"$max": "$ssn"}}}}"#, &flat, "probes, /x hidden"),
        (r#"{"$setWindowFields": {"sortBy": {"ssn": 1}, "output": {"x": {"$rank": {}}}}}"#, &flat, "probes, /x hidden"),
        (r#"{"$unset": "SSN"}, {"$project": {"x": "$ssn"}}"#, &flat, "/x tagged"),
        (r#"{"$unset": "ssn"}, {"$project": {"x": "$SSN"}}"#, &flat, "/x tagged"),
        (r#"{"$unset": "ssn"}, {"$project": {"x": {"$objectToArray": "$$ROOT"}}}"#, &flat, "probes, /x hidden"),
        (r#"{"$match": {"ssn": "123"}}"#, &flat, "probes"),
        (r#"{"$match": {"cards.0.number": {"$regex": "^4"}}}"#, &flat, "probes"),
        (r#"{"$match": {"cards": {"$elemMatch": {"$or": [{"number": "4"}]}}}}"#, &flat, "probes"),
        (r#"{"$match": {"cards": {"kind": "visa", "number": "4"}}}"#, &flat, "probes"),
        (r#"{"$match": {"password": {"$gt": "m"}}}"#, &flat, "probes"),
        (r#"{"$match": {"$text": {"$search": "123"}}}"#, &flat, "probes"),
        (r#"{"$set": {"y": "$ssn"}}, {"$sort": {"y": 1}}"#, &flat, "probes"),
        (
            r#"{"$set": {"y": "123"}}, {"$lookup": {"from": "people", "localField": "y", "foreignField": "ssn", "as": "z"}}"#,
            &flat,
            "probes",
        ),
        (
            r#"{"$unionWith": {"pipeline": [{"$documents": [{"ssn": "1"}]}]}}, {"$sortByCount": "$ssn"}"#,
            &flat,
            "probes",
        ),
        (r#"{"$set": {"ssn": "123"}}, {"$project": {"x": "$ssn"}}"#, &flat, "/x hidden"),
        (r#"{"$project": {"x": ["$ssn", "123"]}}"#, &flat, "/x hidden"),
        (
            r#"{"$replaceWith": {"$mergeObjects": ["$$ROOT", {"ssn": "123"}]}}, {"$set": {"x": "$ssn"}}"#,
            &flat,
            "/x hidden",
        ),
    ] {
        assert_eq!(judge(pipeline, shown.clone()), answer, "{pipeline}");
    }
}

/// Each has stages in place of its `@`.
const NESTS: [&str; 6] = [
    r#"{"$facet": {"a": [{"$limit": 1}], "b": [@]}}"#,
    r#"{"$lookup": {"from": "x", "as": "x", "pipeline": [@]}}"#,
    r#"{"$lookup": {"from": "o", "localField": "a", "foreignField": "b", "as": "x", "pipeline": [@]}}"#,
    r#"{"$unionWith": {"coll": "o", "pipeline": [@]}}"#,
    r#"{"$match": {"name": "a"}}, @"#,
    r#"@, {"$count": "n"}"#,
];
const FORBIDDEN: [(&str, &str); 7] = [
    (r#"{"$out": "x"}"#, "writes"),
    (r#"{"$merge": {"into": "x"}}"#, "writes"),
    (r#"{"$match": {"$where": "1"}}"#, "JavaScript"),
    (r#"{"$unionWith": "PayRoll"}"#, "out of scope"),
    (r#"{"$lookup": {"from": "wages", "as": "x"}}"#, "out of scope"),
    (r#"{"$graphLookup": {"from": "payroll"}}"#, "out of scope"),
    (r#"{"$currentOp": {}}"#, "not a stage"),
];
/// Each carries the field `FROM`, or something made of it, to the field `TO`.
const MOVES: [&str; 14] = [
    r#"{"$set": {"TO": "$FROM"}}"#,
    r#"{"$project": {"TO": "$$ROOT.FROM"}}"#,
    r#"{"$project": {"TO": {"$toUpper": "$FROM"}}}"#,
    r#"{"$replaceWith": {"TO": "$$CURRENT.FROM"}}"#,
    r#"{"$set": {"box.in": "$FROM"}}, {"$replaceRoot": {"newRoot": "$box"}}, {"$set": {"TO": "$in"}}"#,
    r#"{"$group": {"_id": null, "TO": {"$first": "$FROM"}}}"#,
    r#"{"$group": {"_id": "$FROM"}}, {"$set": {"TO": "$_id"}}"#,
    r#"{"$set": {"TO": ["$FROM"]}}, {"$unwind": "$TO"}"#,
    r#"{"$set": {"TO": {"$let": {"vars": {"v": "$FROM"}, "in": "$$v"}}}}"#,
    r#"{"$set": {"TO": {"$cond": [true, "$FROM", 0]}}}"#,
    r#"{"$replaceWith": {"$mergeObjects": [{"other": 1}, {"TO": "$FROM"}]}}"#,
    r#"{"$facet": {"all": [{"$limit": 1}]}}, {"$unwind": "$all"}, {"$set": {"TO": "$all.FROM"}}"#,
    r#"{"$lookup": {"from": "o", "let": {"v": "$FROM"}, "pipeline": [{"$project": {"w": "$$v"}}], "as": "j"}},
       {"$set": {"TO": {"$first": "$j.w"}}}"#,
    r#"{"$unionWith": "o"}, {"$set": {"TO": "$FROM"}}"#,
];

proptest::proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_stage_is_judged_the_same_at_any_depth(nests in vec(select(&NESTS[..]), 0..6), (stage, why) in select(&FORBIDDEN[..])) {
        let nested = |stage: &str| judge(&nests.iter().fold(stage.to_owned(), |inner, nest| nest.replace('@', &inner)), json!({}));
        proptest::prop_assert_eq!(nested(r#"{"$skip": 1}"#), "");
        proptest::prop_assert!(nested(stage).contains(why), "{}", nested(stage));
    }

    #[test]
    fn a_masked_field_stays_masked_wherever_it_is_moved(moves in vec(select(&MOVES[..]), 1..6)) {
        let stages = moves.iter().enumerate().map(|(i, stage)| stage.replace("FROM", &format!("f{i}")).replace("TO", &format!("f{}", i + 1)));
        let (stages, last) = (stages.collect::<Vec<_>>().join(", "), format!("f{}", moves.len()));
        let moved = |field| judge(&format!(r#"{{"$project": {{"f0": "${field}"}}}}, {stages}"#), json!({&last: 1}));
        proptest::prop_assert_eq!(moved("name"), "");
        proptest::prop_assert!(moved("ssn").contains(&format!("/{last} ")), "{}", moved("ssn"));
    }
}
