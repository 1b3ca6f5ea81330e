//! Random changes to tables of awkward types, each undone. `GATEROOK_TEST_SEED` picks other changes.

use crate::harness::*;
use fastrand::Rng;

const ROUNDS: usize = 30;

/// A type, and constants of it with `|` between them.
type Kind = (&'static str, &'static str);

const POSTGRES: &[Kind] = &[
    ("text", r"''|'NULL'|E'a\\b''c\n\t;'|'‹é😀› '|'$1'"),
    ("bytea", r"'\x'|'\x00ff27'"),
    ("float8", "0.1|'NaN'|'-0'|'-Infinity'|5e-324|0.30000000000000004"),
    ("float4", "16777217|1.1754944e-38"),
    ("numeric", "1.500|'NaN'|123456789012345678901234567890.000000001"),
    ("timestamptz", "'infinity'|'2025-10-26 01:30:00.000001+01'|'0044-03-15 12:00 BC'"),
    ("interval", "'-1 year 2 days -00:00:00.5'|'36 hours'"),
    ("json", r#"'{"b": 1,  "b": 2}'|'null'"#),
    ("jsonb", r#"'[1.10, "\u00e9"]'|'"x"'"#),
    ("text[]", r#"'{}'|'[0:1]={NULL,"NULL"}'|'{{"a,b"},{"\""}}'"#),
    ("int4range", "'empty'|'(1,5]'"),
    ("char(3)", "'a'|' '"),
    ("bit varying", "B''|B'0010'"),
    ("point", "'(0.1,1e-300)'"),
    ("money", "1.23|-92233720368547758.08"),
    ("boolean", "true|false"),
    ("xml", "'<a  b=\"1\"/>x'"),
];

const MYSQL: &[Kind] = &[
    ("text", r"''|'NULL'|'a\\b''c\n\0;'|'‹é😀› '"),
    ("varchar(9) CHARACTER SET latin1", "'é'|'A '|'a'"),
    ("blob", "X''|X'00FF27'"),
    ("binary(3)", "X'01'|X'202020'"),
    ("double", "0.1|-1.7976931348623157e308|5e-324|0.30000000000000004e0"),
    ("float", "16777215|1.2345678|1e-38"),
    ("decimal(50, 10)", "1.5|123456789012345678901234567890.000000001"),
    ("bigint unsigned", "18446744073709551615|0"),
    ("timestamp(6) NULL", "'2025-10-26 01:30:00.000001'|'1970-01-02'"),
    ("datetime(3)", "'1000-01-01'|'9999-12-31 23:59:59.999'"),
    ("time(6)", "'-838:59:59'|'00:00:00.5'"),
    ("year", "0|1901"),
    ("json", r#"'{"b": 1.10,  "a": 18446744073709551615}'|'null'|'"é"'|'[1.0, 1e300]'"#),
    ("enum('2', '1', 'é')", "'1'|'2'|'é'"),
    ("set('a', 'b')", "''|'a,b'"),
    ("bit(64)", "b'0'|18446744073709551615|b'110001'"),
    ("point", "POINT(0.1, 1e-300)"),
];

const SQLITE: &[Kind] = &[
    ("", "1|1.0|'1'|X'31'|''|X''"),
    ("text", "'NULL'|'a''b\\'|'‹é😀› '|CAST(X'6100FF' AS text)|X'00'"),
    ("real", "0.1|9e999|5e-324|0.30000000000000004|1.7976931348623157e308|'x'"),
    ("integer", "-9223372036854775808|9223372036854775807|1.5"),
    ("text COLLATE nocase", "'a'|'A'"),
];

struct Writer {
    rng: Rng,
    engine: Engine,
    kinds: &'static [Kind],
    last_id: u32,
}

impl Writer {
    fn schema(&self) -> String {
        let columns: String = self.kinds.iter().enumerate().map(|(i, (kind, _))| format!("c{i} {kind}, ")).collect();
        let (key, more) = match self.engine {
            Engine::Postgres => ("integer GENERATED ALWAYS AS IDENTITY", ""),
            Engine::Sqlite => ("integer", ""),
            _ => ("integer AUTO_INCREMENT", "seen timestamp(6) DEFAULT now(6) ON UPDATE now(6),"),
        };
        format!(
            "CREATE TABLE parent (id integer PRIMARY KEY, boss integer, n integer, {columns} {more}
               twice integer GENERATED ALWAYS AS (n * 2) STORED,
               FOREIGN KEY (boss) REFERENCES parent (id) ON DELETE CASCADE);
             CREATE TABLE child (id integer, tag varchar(9), boss integer, n integer, {columns} PRIMARY KEY (tag, id),
               UNIQUE (id), FOREIGN KEY (boss) REFERENCES parent (id) ON DELETE CASCADE);
             CREATE TABLE leaf (id {key} PRIMARY KEY, boss integer, n integer, {columns}
               FOREIGN KEY (boss) REFERENCES child (id) ON DELETE SET NULL)"
        )
    }

    fn value(&mut self, column: usize) -> &'static str {
        self.rng.choice(self.kinds[column].1.split('|').chain(["NULL"]).collect::<Vec<_>>()).unwrap()
    }

    fn insert(&mut self, table: &str, rows: impl IntoIterator<Item = (u32, String)>) -> String {
        let names: String = (0..self.kinds.len()).map(|i| format!(", c{i}")).collect();
        let row = |(id, boss)| {
            let key = match table {
                "parent" => format!("{id}, "),
                "child" => format!("{id}, 'it''s {}', ", id % 2),
                _ => String::new(),
            };
            let values: String = (0..self.kinds.len()).map(|i| format!(", {}", self.value(i))).collect();
            format!("({key}{boss}, {}{values})", self.rng.u32(0..5))
        };
        let rows = rows.into_iter().map(row).collect::<Vec<_>>().join(", ");
        let key =
            [("parent", "id, "), ("child", "id, tag, ")].iter().find(|(name, _)| *name == table).map_or("", |it| it.1);
        format!("INSERT INTO {table} ({key}boss, n{names}) VALUES {rows}")
    }

    /// A parent's boss has a higher id, so that the order of the keys is the wrong one to restore them in.
    fn fill(&mut self) -> String {
        let parents = (1..=12).rev().map(|id| (id, if id > 8 { "NULL".into() } else { (id + 4).to_string() }));
        let others = || (1..=20).map(|id| (id, (id % 12 + 1).to_string()));
        [self.insert("parent", parents), self.insert("child", others()), self.insert("leaf", others())].join(";")
    }

    fn statement(&mut self) -> String {
        let table = self.rng.choice(["parent", "child", "leaf"]).unwrap();
        let filter = match self.rng.u8(0..4) {
            0 => String::new(),
            1 => format!("WHERE id = {}", self.rng.u8(1..13)),
            2 => format!("WHERE n < {}", self.rng.u8(1..4)),
            _ => format!("WHERE id % 3 = {} OR boss IS NULL", self.rng.u8(0..3)),
        };
        let (one, other) = (self.rng.usize(0..2), self.rng.usize(2..self.kinds.len()));
        let assigned = format!("c{one} = {}, c{other} = {}", self.value(one), self.value(other));
        self.last_id += 2;
        let new = [self.last_id, self.last_id + 1].map(|id| (id, "NULL".to_owned()));
        match self.rng.u8(0..6) {
            0 => self.insert(table, new),
            1 => {
                let clause =
                    if self.engine.is_mysql() { "DUPLICATE KEY UPDATE" } else { "CONFLICT (id) DO UPDATE SET" };
                let old = (self.rng.u32(1..13), "NULL".into());
                format!("{} ON {clause} {assigned}", self.insert("parent", new.into_iter().chain([old])))
            }
            2 | 3 => format!("UPDATE {table} SET {assigned}, n = n + {} {filter}", self.rng.u8(0..2)),
            _ => format!("DELETE FROM {table} {filter}"),
        }
    }
}

#[test]
fn whatever_is_promised_is_undone_exactly() {
    let seed = std::env::var("GATEROOK_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    for database in Database::each() {
        let (engine, kinds) = match database.engine {
            Engine::Postgres => (Engine::Postgres, POSTGRES),
            Engine::Sqlite => (Engine::Sqlite, SQLITE),
            engine => (engine, MYSQL),
        };
        let mut writer = Writer { rng: Rng::with_seed(seed), engine, kinds, last_id: 100 };
        database.run(&format!("{}; {}", writer.schema(), writer.fill()));
        // MySQL's text for a float, or for bytes, does not tell all values apart.
        let exact =
            |table| format!("SELECT id, c5 + 0e0, hex(c2), hex(c3), hex(c15), hex(c16) FROM {table} ORDER BY id;");
        let dump = || {
            let tables = ["parent", "child", "leaf"];
            let more = engine.is_mysql().then(|| database.text(&tables.map(exact).concat()));
            database.dump_of(&tables) + &more.unwrap_or_default()
        };
        let (rook, before, mut changed) = (Rook::serving(&database), dump(), 0);
        let mut agent = rook.agent();
        for _ in 0..ROUNDS {
            let sql = (0..writer.rng.u8(1..4)).map(|_| writer.statement()).collect::<Vec<_>>().join(";\n");

            let request = rook.approve(&agent.propose(&sql));
            assert!(request["effect"]["no_undo"].is_null(), "{}", request["effect"]);
            if dump() != before {
                changed += 1;
                let undone = rook.run(&["undo", request["id"].as_str().unwrap(), "--yes"]);
                assert!(undone.code == 0 && dump() == before, "{}\n{sql}\n{}", undone.stdout, undone.stderr);
            }
        }
        assert!(changed > ROUNDS * 2 / 3);
    }
}
