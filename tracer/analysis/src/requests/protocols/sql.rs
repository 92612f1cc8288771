//! Turns an SQL statement into a name, without its values and comments, which may hold secrets.
//!
//! Literals are easy to recognise. But `SET` takes bare words as values, and a value that is quoted
//! wrongly or not at all looks like a column, so words are also judged by their position.

use super::{
    route,
    sql_tokens::{Dialect, Token, TokenKind, tokens},
};
use rtrace_model::RequestName;

/// The first words of statements in which `a = b` compares or assigns columns.
const QUERIES: &str = "select insert update delete with values table merge explain declare prepare";
const OTHER_COMMANDS: &str = "abort alter analyse analyze begin checkpoint close cluster comment commit copy create \
    deallocate discard do drop end fetch grant import listen load lock move notify reassign refresh reindex release \
    reset revoke rollback savepoint security show start truncate unlisten vacuum \
    identify_system timeline_history create_replication_slot drop_replication_slot start_replication base_backup";
/// The first words that only MySQL has, apart from `REPLACE`, which is a query.
const MYSQL_COMMANDS: &str = "backup binlog cache change check checksum clone desc describe flush get handler install \
    kill optimize purge rename repair resignal restart shutdown signal stop uninstall unlock use xa";
/// Keywords that can appear in a value's position or right after a value, and are not values.
const KEYWORDS: &str = "all and any array as at between case cast current_date current_timestamp current_user default distinct \
    else end exists false from group ilike in interval is like limit not null on or order returning select some then true \
    union values when where";
/// Words that are followed by a value.
const BEFORE_VALUES: &str = "like ilike rlike regexp between default is then else";
/// Tokens that are followed by a table's name, or by a part of a qualified name.
const BEFORE_TABLES: &str = "from into update join table .";
/// Words that are followed by brackets with values in them.
const BEFORE_LISTS: &str = "values value in array any set_config crypt md5 pg_notify password sha1 sha2 aes_encrypt aes_decrypt";
/// What `SET` can set with neither `=` nor `TO`.
const BARE_SETTINGS: &str = "role authorization zone names schema";
/// A shorter word is taken for a name, however random it looks.
const SHORTEST_TOKEN: usize = 12;

/// The name of a statement. `is_cut` says that `text` is only the start of it.
pub fn name(dialect: Dialect, text: &[u8], is_cut: bool) -> RequestName {
    write_name(dialect, text, is_cut, false)
}

/// Strips a name further, after the server reported a syntax error or an unknown name. An unquoted
/// value causes those errors, so every word in a value's position is left out too.
pub fn name_of_rejected(dialect: Dialect, name: &RequestName) -> RequestName {
    write_name(dialect, &name.text, name.is_cut, true)
}

fn write_name(dialect: Dialect, text: &[u8], mut is_cut: bool, is_rejected: bool) -> RequestName {
    let new_statement = || Statement {
        is_mysql: dialect != Dialect::Postgres,
        ..Statement::default()
    };
    let (mut name, mut statement) = (Vec::new(), new_statement());
    let mut tokens = tokens(dialect, text).peekable();
    while let Some(token) = tokens.next().filter(|_| name.len() <= RequestName::LONGEST) {
        is_cut |= token.is_cut;
        if token.is(";") {
            statement = new_statement();
        } else if statement.hides_the_rest {
            continue;
        }
        if token.follows_space && !name.is_empty() {
            name.push(b' ');
        }
        let is_value = !token.is(";") && statement.is_value(token, tokens.peek(), is_rejected);
        name.extend_from_slice(if is_value { b"?" } else { token.text });
    }
    is_cut |= name.len() > RequestName::LONGEST;
    while name.pop_if(|last| b" ;".contains(last)).is_some() {}
    RequestName::new(name, is_cut)
}

/// The kind of statement, as its first word shows.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Command {
    Query,
    Set,
    /// `CALL` or `EXECUTE`, whose brackets hold values.
    Call,
    Other,
    /// The first word is a command with a typo, which is worth showing.
    Misspelt,
    /// The statement may be any text, such as a password that was pasted.
    Unknown,
}

/// What is known of a statement from its tokens so far.
#[derive(Default)]
struct Statement<'a> {
    is_mysql: bool,
    command: Option<Command>,
    /// How many tokens have come since the first word.
    since_command: usize,
    last: Option<Token<'a>>,
    /// How many tokens have come since a `SET` that sets a parameter.
    since_set: Option<usize>,
    /// The statement is about a role or has options, so `PASSWORD` is not a column's name.
    takes_password: bool,
    /// For each open bracket, whether it holds values.
    brackets: Vec<bool>,
    /// The brackets that closed last held values, as the next row of `VALUES` will.
    was_in_list: bool,
    /// A value has begun whose end cannot be found, so the rest of the statement is hidden.
    hides_the_rest: bool,
}

impl<'a> Statement<'a> {
    fn is_value(&mut self, token: Token<'a>, next: Option<&Token<'_>>, is_rejected: bool) -> bool {
        if self.command.is_some() {
            self.since_command += 1;
        } else if !token.is("(") {
            self.command = Some(Command::of(token, next.is_none(), self.is_mysql));
        }
        self.hides_the_rest = self.begins_loose_value(token, next, is_rejected);
        let is_value = self.hides_the_rest
            || match token.kind {
                TokenKind::Literal => true,
                TokenKind::Word => is_token(token.text),
                TokenKind::Quoted => {
                    let names_a_table =
                        self.follows(BEFORE_TABLES) || next.is_some_and(|it| it.is("."));
                    is_token(token.text)
                        || self.expects_value(token, next)
                        || is_rejected && !names_a_table
                }
                TokenKind::Parameter | TokenKind::Symbol => false,
            }
            || self.is_option_value(token);
        self.note(token);
        is_value
    }

    fn follows(&self, words: &str) -> bool {
        self.last.is_some_and(|last| last.is(words))
    }

    fn is_query(&self) -> bool {
        self.command == Some(Command::Query)
    }

    /// Whether an unquoted value begins at this token. Such a value may continue through any
    /// tokens.
    fn begins_loose_value(
        &self,
        token: Token<'_>,
        next: Option<&Token<'_>>,
        is_rejected: bool,
    ) -> bool {
        let Some(last) = self.last.filter(|_| self.since_command != 0) else {
            return self.command == Some(Command::Unknown);
        };
        let is_word = token.kind == TokenKind::Word;
        let is_set_value = self.since_set.is_some_and(|count| {
            count != 0
                && (last.is("= to")
                    || self.command == Some(Command::Set)
                        && count <= 3
                        && last.is(BARE_SETTINGS)
                        && !token.is("= to ."))
        });
        let is_password = self.takes_password
            && last.is("password identified")
            && !token.is("null , ) =")
            && (token.kind != TokenKind::Literal
                || next.is_some_and(|it| !it.follows_space && !it.is(", ) ;")));
        // The program did not escape a quote, so the rest of its string lies outside the literal.
        let is_spilt = is_word
            && last.kind == TokenKind::Literal
            && !token.follows_space
            && !token.is(KEYWORDS);
        let is_text = self.command == Some(Command::Misspelt);
        let is_unquoted = is_rejected && is_word && self.expects_value(token, next);
        let is_long_option = self.is_option_value(token)
            && next.is_some_and(|it| !it.follows_space && !it.is(", ( ) ; ."));
        is_set_value || is_password || is_long_option || is_spilt || is_text || is_unquoted
    }

    /// Whether a word or a quoted name stands where values usually do, with nothing to show that it
    /// is a keyword, a column of some table, or a function.
    fn expects_value(&self, token: Token<'_>, next: Option<&Token<'_>>) -> bool {
        let is_listed = self.brackets.last() == Some(&true) && self.follows("( [ ,");
        let is_operand = self.follows("= < > ~ |") || self.follows(BEFORE_VALUES);
        let is_prefix = next.is_some_and(|it| {
            it.is(". (") || it.kind == TokenKind::Literal && token.text.len() == 1
        });
        (is_listed || is_operand) && !is_prefix && !token.is(KEYWORDS)
    }

    /// Whether the token is the value of an option, as in `WITH (name = value)`.
    fn is_option_value(&self, token: Token<'_>) -> bool {
        token.kind == TokenKind::Word
            && !self.is_query()
            && self.follows("=")
            && !token.is(KEYWORDS)
    }

    fn note(&mut self, token: Token<'a>) {
        self.takes_password |= !self.is_query()
            && (self.since_command == 1 && token.is("role user group")
                || token.is("options grant identified"));
        self.since_set = match self.since_set {
            _ if token.is("set") && !self.is_query() => Some(0),
            count => count.map(|count| count + 1),
        };
        if token.is("( [") {
            let is_call = self.command == Some(Command::Call);
            let is_next_row = self.was_in_list && self.follows(",");
            self.brackets
                .push(is_call || is_next_row || self.follows(BEFORE_LISTS));
        } else if token.is(") ]") {
            self.was_in_list = self.brackets.pop().unwrap_or_default();
        } else if let (true, Some(is_list)) = (token.is("select"), self.brackets.last_mut()) {
            *is_list = false;
        }
        self.last = Some(token);
    }
}

impl Command {
    fn of(first: Token<'_>, is_last: bool, is_mysql: bool) -> Self {
        let is_near = |command: &str| {
            let word = String::from_utf8_lossy(first.text).to_ascii_lowercase();
            // The text may be cut within its first word.
            is_last && command.starts_with(&word)
                || command.len() > 4
                    && word.len().abs_diff(command.len()) <= 1
                    && strsim::osa_distance(&word, command) == 1
        };
        match first {
            _ if first.is(QUERIES) => Self::Query,
            _ if is_mysql && first.is("replace") => Self::Query,
            _ if is_mysql && first.is(MYSQL_COMMANDS) => Self::Other,
            _ if first.is("set") => Self::Set,
            _ if first.is("call execute") => Self::Call,
            _ if first.is(OTHER_COMMANDS) => Self::Other,
            _ if QUERIES.split(' ').any(is_near) => Self::Misspelt,
            _ => Self::Unknown,
        }
    }
}

/// Whether an identifier contains a secret token, as the name of a channel or a cursor may.
fn is_token(name: &[u8]) -> bool {
    let mut words = name.split(|byte| !byte.is_ascii_alphanumeric());
    name.contains(&b'@') || words.any(|it| it.len() >= SHORTEST_TOKEN && route::is_id(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(name: RequestName) -> String {
        String::from_utf8(name.text).unwrap()
    }

    #[test]
    fn no_value_is_in_a_name_however_it_is_quoted() {
        for (statement, expected) in [
            ("set my.token = hush", "set my.token = ?"),
            (
                "SET LOCAL my.token TO hush-hush/x; select a",
                "SET LOCAL my.token TO ?; select a",
            ),
            (
                "/* hush */ set session my.role=\"hush\", hush",
                "set session my.role=?",
            ),
            ("set role hush", "set role ?"),
            ("set role to hush", "set role to ?"),
            (
                "set local session authorization hush",
                "set local session authorization ?",
            ),
            ("set time zone hush", "set time zone ?"),
            (
                "alter system set my.key to hush",
                "alter system set my.key to ?",
            ),
            (
                "alter role ann in database d set my.key = hush",
                "alter role ann in database d set my.key = ?",
            ),
            (
                "create function f() returns int set a.b = hush as $$hush$$",
                "create function f() returns int set a.b = ?",
            ),
            (
                "create subscription s with (slot_name = hush)",
                "create subscription s with (slot_name = ?)",
            ),
            (
                "alter user ann with password hush!hush",
                "alter user ann with password ?",
            ),
            (
                "alter user ann password 12-hush",
                "alter user ann password ?",
            ),
            (
                "create role ann password \"hush\" login",
                "create role ann password ?",
            ),
            (
                "create role ann password 'hush' login",
                "create role ann password ? login",
            ),
            (
                "create user ann identified by hush",
                "create user ann identified ?",
            ),
            (
                "alter server s options (password hush)",
                "alter server s options (password ?",
            ),
            (
                "select a from t where b = \"hu\"\"sh\" or c like `hush`",
                "select a from t where b = ? or c like ?",
            ),
            (
                "insert into \"t\" (\"a\") values (\"hush\"), (1, \"hush\")",
                "insert into \"t\" (\"a\") values (?), (?, ?)",
            ),
            (
                "select set_config('a', \"hush\", false)",
                "select set_config(?, ?, false)",
            ),
            (
                "select$$hush$$, $a$ $$hush $a$, U&'hush', x'1f', 1.5e3",
                "select?, ?, U&?, x?, ?",
            ),
            ("select 'it's hush'", "select ??"),
            ("listen c_9f3b7a1e5d2c8b40", "listen ?"),
            ("hush hush", "?"),
            ("copy t from stdin; hush\thush", "copy t from stdin; ?"),
            ("selct hush", "selct ?"),
        ] {
            assert_eq!(
                text(name(Dialect::Postgres, statement.as_bytes(), false)),
                expected
            );
        }
    }

    #[test]
    fn names_of_tables_and_columns_stay() {
        for statement in [
            "update users set password = $1, role = old_role where id = owner_id",
            "select \"a\".\"id\" from \"a\" join \"b\" on \"a\".\"id\" = \"b\".\"a_id\" where x in (select \"y\" from t)",
            "create table events_2026_01 (password text, role text)",
            "alter table t alter column password set not null",
            "set transaction isolation level read committed",
            "(select password from users) union (select now())",
        ] {
            assert_eq!(
                text(name(Dialect::Postgres, statement.as_bytes(), false)),
                statement
            );
        }
    }

    #[test]
    fn a_statement_that_the_server_rejects_loses_what_may_be_unquoted_values() {
        for (statement, expected) in [
            (
                "select a from t where b = 1 and c = hush-hush",
                "select a from t where b = ? and c = ?",
            ),
            (
                "insert into t values (1, null, hush hush)",
                "insert into t values (?, null, ?",
            ),
            (
                r#"select f("hush"), "t"."a" from "t""#,
                r#"select f(?), "t"."a" from "t""#,
            ),
            (
                "select nothing from t where t.a = u.b and c > now()",
                "select nothing from t where t.a = u.b and c > now()",
            ),
            ("PREPARE select 'a' = hush", "PREPARE select ? = ?"),
        ] {
            assert_eq!(
                text(name_of_rejected(
                    Dialect::Postgres,
                    &name(Dialect::Postgres, statement.as_bytes(), false)
                )),
                expected
            );
        }
    }
}
