//! Words that make a statement graver than its tree shows, as the parser does not know them or takes them for names.

use super::lexer::Lexed;
use super::{Dialect, Statement, opening};
use Class::{Forbidden, Schema, Unverified, Write};
use gaterook_api::Class;

const STATE: &str = "it works on a connection's state, and calls share connections";
const CODE: &str = "it runs code that can change the schema";
const LINK: &str = "it reaches another database";
const LOCKS: &str = "it locks rows";
const SEQUENCE: &str = "it moves a sequence";

/// Phrases, the least class of a statement that holds one, and why.
type Hazards = &'static [(&'static str, Class, &'static str)];

const MYSQL: Hazards = &[
    (": =, INTO @", Forbidden, STATE),
    ("INTO OUTFILE, INTO DUMPFILE", Forbidden, "it writes a file on the server"),
    ("LOCK IN", Write, LOCKS),
    ("NEXT VALUE FOR, . NEXTVAL", Write, SEQUENCE),
];

/// Here one statement can follow another with no semicolon. All of these words are reserved.
const SQL_SERVER: Hazards = &[
    (
        "COMMIT, ROLLBACK, BEGIN, SAVE, USE, DECLARE, SETUSER, REVERT, GOTO, WHILE, WAITFOR, OPEN, RETURN",
        Forbidden,
        STATE,
    ),
    ("EXEC, EXECUTE, DBCC, BULK", Schema, CODE),
    (
        "CREATE, ALTER, DROP, TRUNCATE, GRANT, DENY, REVOKE, KILL, SHUTDOWN, BACKUP, RESTORE, RECONFIGURE, CHECKPOINT, TRIGGER, ADD",
        Schema,
        "part of it changes the schema or the server",
    ),
    ("INSERT, UPDATE, DELETE, MERGE, WRITETEXT, UPDATETEXT, END CONVERSATION", Write, "part of it changes rows"),
    ("UPDLOCK, XLOCK, HOLDLOCK, TABLOCK, TABLOCKX, SERIALIZABLE, REPEATABLEREAD", Write, LOCKS),
    ("NEXT VALUE FOR", Write, SEQUENCE),
    ("SET, PRINT, RAISERROR, READTEXT, IF", Unverified, "it goes on to another statement"),
];

const ORACLE: Hazards = &[
    ("WITH FUNCTION, WITH PROCEDURE", Forbidden, "it defines code that could commit"),
    (". NEXTVAL, . \"NEXTVAL\"", Write, SEQUENCE),
    ("FOR UPDATE", Write, LOCKS),
    ("@", Unverified, LINK),
];

pub(super) fn apply(lexed: &Lexed, statement: &mut Statement) {
    let hazards = match lexed.dialect {
        _ if opening::has_a_body(lexed) => &[],
        Dialect::Postgres | Dialect::Sqlite => &[],
        Dialect::MySql => MYSQL,
        Dialect::SqlServer => SQL_SERVER,
        Dialect::Oracle => ORACLE,
    };
    for (phrases, class, why) in hazards {
        if !phrases.split(", ").any(|phrase| lexed.has_phrase(&lexed.tokens, phrase)) {
            continue;
        }
        // Then the tree does not show all that it reaches.
        if (*class > statement.class && ![LOCKS, SEQUENCE].contains(why)) || [CODE, LINK].contains(why) {
            statement.opaque = Some((*why).into());
        }
        if *class > statement.class {
            statement.reclassify(*class, *why);
        }
    }
}
