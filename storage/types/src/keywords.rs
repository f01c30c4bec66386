//! PostgreSQL 15's keywords, and where each may still serve as a name.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeywordCategory {
    /// Serves as any name.
    Unreserved,
    /// Names a column or a table, but no function or type.
    ColumnName,
    /// Names a function or a type, but no column or table.
    TypeOrFunctionName,
    Reserved,
}

#[derive(Clone, Copy, Debug)]
pub struct Keyword {
    pub word: &'static str,
    pub category: KeywordCategory,
    /// Whether it can label an output column without AS.
    pub bare_label: bool,
}

const UNRESERVED: &str = "\
    abort absolute access action add admin after aggregate also alter always asensitive assertion \
    assignment at atomic attach attribute backward before begin breadth by cache call called cascade \
    cascaded catalog chain characteristics checkpoint class close cluster columns comment comments \
    commit committed compression configuration conflict connection constraints content continue \
    conversion copy cost csv cube current cursor cycle data database day deallocate declare defaults \
    deferred definer delete delimiter delimiters depends depth detach dictionary disable discard \
    document domain double drop each enable encoding encrypted enum escape event exclude excluding \
    exclusive execute explain expression extension external family filter finalize first following \
    force forward function functions generated global granted groups handler header hold hour identity \
    if immediate immutable implicit import include including increment index indexes inherit inherits \
    inline input insensitive insert instead invoker isolation key label language large last leakproof \
    level listen load local location lock locked logged mapping match matched materialized maxvalue \
    merge method minute minvalue mode month move name names new next nfc nfd nfkc nfkd no normalized \
    nothing notify nowait nulls object of off oids old operator option options ordinality others over \
    overriding owned owner parallel parameter parser partial partition passing password plans policy \
    preceding prepare prepared preserve prior privileges procedural procedure procedures program \
    publication quote range read reassign recheck recursive ref referencing refresh reindex relative \
    release rename repeatable replace replica reset restart restrict return returns revoke role \
    rollback rollup routine routines rows rule savepoint schema schemas scroll search second security \
    sequence sequences serializable server session set sets share show simple skip snapshot sql stable \
    standalone start statement statistics stdin stdout storage stored strict strip subscription support \
    sysid system tables tablespace temp template temporary text ties transaction transform trigger \
    truncate trusted type types uescape unbounded uncommitted unencrypted unknown unlisten unlogged \
    until update vacuum valid validate validator value varying version view views volatile whitespace \
    within without work wrapper write xml year yes zone";

const COLUMN_NAMES: &str = "\
    between bigint bit boolean char character coalesce dec decimal exists extract float greatest \
    grouping inout int integer interval least national nchar none normalize nullif numeric out overlay \
    position precision real row setof smallint substring time timestamp treat trim values varchar \
    xmlattributes xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot \
    xmlserialize xmltable";

const TYPE_OR_FUNCTION_NAMES: &str = "\
    authorization binary collation concurrently cross current_schema freeze full ilike inner is isnull \
    join left like natural notnull outer overlaps right similar tablesample verbose";

const RESERVED: &str = "\
    all analyse analyze and any array as asc asymmetric both case cast check collate column constraint \
    create current_catalog current_date current_role current_time current_timestamp current_user \
    default deferrable desc distinct do else end except false fetch for foreign from grant group having \
    in initially intersect into lateral leading limit localtime localtimestamp not null offset on only \
    or order placing primary references returning select session_user some symmetric table then to \
    trailing true union unique user using variadic when where window with";

const LABELS_NEEDING_AS: &str = "\
    array as char character create day except fetch filter for from grant group having hour intersect \
    into isnull limit minute month notnull offset on order over overlaps precision returning second to \
    union varying where window with within without year";

/// Every keyword, in no particular order.
pub fn keywords() -> impl Iterator<Item = Keyword> {
    BY_WORD.values().copied()
}

/// `word` is in lower case.
pub fn find(word: &[u8]) -> Option<Keyword> {
    BY_WORD.get(word).copied()
}

static BY_WORD: LazyLock<HashMap<&'static [u8], Keyword>> = LazyLock::new(|| {
    let lists = [
        (UNRESERVED, KeywordCategory::Unreserved),
        (COLUMN_NAMES, KeywordCategory::ColumnName),
        (TYPE_OR_FUNCTION_NAMES, KeywordCategory::TypeOrFunctionName),
        (RESERVED, KeywordCategory::Reserved),
    ];
    let needing_as: Vec<_> = LABELS_NEEDING_AS.split(' ').collect();
    let mut by_word = HashMap::default();
    for (words, category) in lists {
        for word in words.split(' ') {
            by_word
                .insert(word.as_bytes(), Keyword { word, category, bare_label: !needing_as.contains(&word) });
        }
    }
    by_word
});

/// The name as SQL must spell it: in double quotes, unless it reads the same without them.
pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
        && find(name.as_bytes()).is_none_or(|keyword| keyword.category == KeywordCategory::Unreserved);
    if plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}
