//! DDL: statements that change the catalog.
//!
//! Clauses that cannot change a result here (`ONLY`, `CONCURRENTLY`, `UNLOGGED`, operator classes,
//! the default tablespace) leave no trace. Those that Seine lacks are refused by the parser.

use super::{
    CreateFlow, CreateSource, Expr, FlowAction, Name, NamedOption, QualifiedName, Query, SetValue, TypeName,
    WithSource,
};

#[derive(Clone, Debug, PartialEq)]
pub enum DdlStatement {
    CreateTable(CreateTable),
    /// Also SELECT INTO.
    CreateTableAs(CreateTableAs),
    CreateView(CreateView),
    /// Never temporary.
    CreateMaterializedView(CreateTableAs),
    RefreshMaterializedView {
        name: QualifiedName,
        with_data: bool,
    },
    CreateIndex(CreateIndex),
    CreateSequence {
        name: QualifiedName,
        temporary: bool,
        if_not_exists: bool,
        options: SequenceOptions,
    },
    AlterSequence {
        name: QualifiedName,
        if_exists: bool,
        options: SequenceOptions,
    },
    /// Without a name, the schema is named after its owner.
    CreateSchema {
        name: Option<Name>,
        owner: Option<RoleName>,
        if_not_exists: bool,
    },
    /// `CONNECTION LIMIT` is the option `connection_limit`. An option set to DEFAULT is left out.
    CreateDatabase {
        name: Name,
        options: Vec<NamedOption>,
    },
    CreateEnum {
        name: QualifiedName,
        labels: Vec<String>,
    },
    AlterEnum {
        name: QualifiedName,
        action: EnumAction,
    },
    CreateExtension {
        name: Name,
        schema: Option<Name>,
        if_not_exists: bool,
    },
    CreateCluster(CreateCluster),
    AlterCluster {
        name: QualifiedName,
        action: ClusterAction,
    },
    /// The members remain.
    UndoCluster {
        name: QualifiedName,
        if_exists: bool,
        cascade: bool,
    },
    CreateSource(CreateSource),
    /// `ALTER SOURCE ... RETRY`, for one path or for all.
    RetrySource {
        name: QualifiedName,
        if_exists: bool,
        path: Option<String>,
    },
    CreateFlow(CreateFlow),
    ControlFlow {
        name: QualifiedName,
        if_exists: bool,
        action: FlowAction,
    },
    /// ALTER TABLE's actions, and the renaming or change of owner of any kind of object. `ALTER TABLE` may
    /// name any relation. A schema, database or role has an unqualified name.
    Alter {
        kind: ObjectKind,
        name: QualifiedName,
        if_exists: bool,
        actions: Vec<AlterAction>,
    },
    /// `with_members` is for clusters, and `force` for databases.
    Drop {
        kind: ObjectKind,
        names: Vec<QualifiedName>,
        if_exists: bool,
        cascade: bool,
        with_members: bool,
        force: bool,
    },
    Truncate {
        tables: Vec<QualifiedName>,
        restart_identity: bool,
        cascade: bool,
    },
    Comment {
        target: CommentTarget,
        text: Option<String>,
    },
    /// CREATE USER is parsed with `login` set, unless it says NOLOGIN.
    CreateRole {
        name: Name,
        options: RoleOptions,
    },
    AlterRole {
        name: RoleName,
        options: RoleOptions,
    },
    /// `ALTER ROLE ... SET` and `ALTER DATABASE ... SET`. No values resets the setting; no name resets all.
    AlterSetting {
        role: Option<RoleName>,
        database: Option<Name>,
        name: Option<String>,
        values: Vec<SetValue>,
    },
    Grant(Grant),
    /// With `revoke`, `admin_option` means that only the option is taken away.
    GrantRole {
        revoke: bool,
        roles: Vec<Name>,
        members: Vec<RoleName>,
        admin_option: bool,
    },
    ReassignOwned {
        from: Vec<RoleName>,
        to: RoleName,
    },
    DropOwned {
        roles: Vec<RoleName>,
        cascade: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Table,
    View,
    MaterializedView,
    Index,
    Sequence,
    Cluster,
    Source,
    Flow,
    Type,
    Schema,
    Database,
    Role,
    Extension,
}

impl ObjectKind {
    /// As in a command tag.
    pub fn keywords(self) -> &'static str {
        match self {
            Self::Table => "TABLE",
            Self::View => "VIEW",
            Self::MaterializedView => "MATERIALIZED VIEW",
            Self::Index => "INDEX",
            Self::Sequence => "SEQUENCE",
            Self::Cluster => "CLUSTER",
            Self::Source => "SOURCE",
            Self::Flow => "FLOW",
            Self::Type => "TYPE",
            Self::Schema => "SCHEMA",
            Self::Database => "DATABASE",
            Self::Role => "ROLE",
            Self::Extension => "EXTENSION",
        }
    }
}

/// What every form of CREATE TABLE says.
#[derive(Clone, Debug, PartialEq)]
pub struct NewTable {
    pub name: QualifiedName,
    pub temporary: bool,
    pub if_not_exists: bool,
    pub options: Vec<NamedOption>,
    pub on_commit: Option<OnCommit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnCommit {
    PreserveRows,
    DeleteRows,
    Drop,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateTable {
    pub table: NewTable,
    pub elements: Vec<TableElement>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateTableAs {
    pub table: NewTable,
    pub columns: Vec<Name>,
    /// For SELECT INTO the text is the whole statement's.
    pub query: WithSource<Query>,
    pub with_data: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateView {
    pub name: QualifiedName,
    pub or_replace: bool,
    pub temporary: bool,
    pub columns: Vec<Name>,
    pub options: Vec<NamedOption>,
    pub query: WithSource<Query>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TableElement {
    Column(Box<ColumnDefinition>),
    Constraint(Constraint),
    Like(QualifiedName, LikeOptions),
}

/// What `LIKE ... INCLUDING` copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LikeOptions {
    pub comments: bool,
    pub constraints: bool,
    pub defaults: bool,
    pub generated: bool,
    pub identity: bool,
    pub indexes: bool,
}

/// The parser refuses clauses that contradict each other, such as two defaults.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefinition {
    pub name: Name,
    pub ty: TypeName,
    pub collation: Option<QualifiedName>,
    pub not_null: bool,
    pub fill: Option<ColumnFill>,
    /// The column's constraints, converted to table constraints that name this column.
    pub constraints: Vec<Constraint>,
}

/// Where a column's value comes from when a statement gives none.
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnFill {
    Default(WithSource<Expr>),
    Generated(WithSource<Expr>),
    Identity(Box<Identity>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub always: bool,
    pub sequence: SequenceOptions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    pub name: Option<Name>,
    pub kind: ConstraintKind,
    pub deferrable: bool,
    pub initially_deferred: bool,
    pub not_valid: bool,
    pub position: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConstraintKind {
    Check(WithSource<Expr>),
    PrimaryKey(Vec<Name>),
    Unique {
        columns: Vec<Name>,
        nulls_distinct: bool,
    },
    /// A key `USING INDEX`.
    ExistingIndex {
        index: Name,
        primary: bool,
    },
    ForeignKey(ForeignKey),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub columns: Vec<Name>,
    pub table: QualifiedName,
    /// Empty for the primary key.
    pub referenced: Vec<Name>,
    pub match_full: bool,
    pub on_update: ReferenceAction,
    pub on_delete: ReferenceAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferenceAction {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateIndex {
    pub name: Option<Name>,
    pub if_not_exists: bool,
    pub unique: bool,
    pub nulls_distinct: bool,
    pub table: QualifiedName,
    pub method: Option<Name>,
    pub keys: Vec<IndexKey>,
    pub include: Vec<Name>,
    pub options: Vec<NamedOption>,
    pub predicate: Option<WithSource<Expr>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexKey {
    /// A plain column is an `ExprKind::Column` of one name.
    pub expr: WithSource<Expr>,
    pub descending: bool,
    pub nulls_first: Option<bool>,
}

/// An outer None is an option that was not given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SequenceOptions {
    pub ty: Option<TypeName>,
    pub increment: Option<i64>,
    /// `Some(None)` is NO MINVALUE.
    pub min: Option<Option<i64>>,
    pub max: Option<Option<i64>>,
    pub start: Option<i64>,
    /// `Some(None)` restarts at the start.
    pub restart: Option<Option<i64>>,
    pub cache: Option<i64>,
    pub cycle: Option<bool>,
    /// A table and its column; `Some(None)` is OWNED BY NONE.
    pub owned_by: Option<Option<(QualifiedName, Name)>>,
    /// SEQUENCE NAME, for an identity column.
    pub name: Option<QualifiedName>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EnumAction {
    /// Last, unless a neighbour is given.
    Add {
        label: String,
        if_not_exists: bool,
        before: Option<String>,
        after: Option<String>,
    },
    Rename {
        from: String,
        to: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateCluster {
    pub name: QualifiedName,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub options: Vec<NamedOption>,
    pub source: ClusterSource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClusterSource {
    Members(Vec<QualifiedName>),
    Query(Box<Query>),
    Columns(Vec<TableElement>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClusterAction {
    Add(Vec<QualifiedName>),
    Remove(Vec<QualifiedName>),
    Replace { old: QualifiedName, new: Box<QualifiedName> },
}

#[derive(Clone, Debug, PartialEq)]
pub enum AlterAction {
    Rename(Name),
    SetSchema(Name),
    SetOwner(RoleName),
    SetOptions(Vec<NamedOption>),
    ResetOptions(Vec<Name>),
    AddColumn {
        column: Box<ColumnDefinition>,
        if_not_exists: bool,
    },
    DropColumn {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    RenameColumn {
        from: Name,
        to: Name,
    },
    AlterColumn {
        name: Name,
        action: Box<ColumnAction>,
    },
    AddConstraint(Box<Constraint>),
    DropConstraint {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    RenameConstraint {
        from: Name,
        to: Name,
    },
    ValidateConstraint(Name),
    /// A hint to PostgreSQL's storage or replication that changes no result, such as SET LOGGED.
    NoEffect,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnAction {
    SetType {
        ty: TypeName,
        collation: Option<QualifiedName>,
        using: Option<WithSource<Expr>>,
    },
    /// None for DROP DEFAULT.
    SetDefault(Option<WithSource<Expr>>),
    SetNotNull(bool),
    AddIdentity(Identity),
    /// SET GENERATED, SET of a sequence option, and RESTART.
    AlterIdentity {
        always: Option<bool>,
        sequence: SequenceOptions,
    },
    DropIdentity {
        if_exists: bool,
    },
    DropExpression {
        if_exists: bool,
    },
    /// SET STATISTICS, SET STORAGE and the like.
    NoEffect,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CommentTarget {
    Object(ObjectKind, QualifiedName),
    Column { table: QualifiedName, column: Name },
    Constraint { table: QualifiedName, constraint: Name },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RoleName {
    Named(Name),
    Public,
    /// Also CURRENT_ROLE.
    CurrentUser,
    SessionUser,
}

/// An outer None is an option that was not given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoleOptions {
    pub superuser: Option<bool>,
    pub create_database: Option<bool>,
    pub create_role: Option<bool>,
    pub inherit: Option<bool>,
    pub login: Option<bool>,
    pub replication: Option<bool>,
    pub bypass_row_security: Option<bool>,
    pub connection_limit: Option<i64>,
    /// `Some(None)` is PASSWORD NULL.
    pub password: Option<Option<String>>,
    pub valid_until: Option<String>,
    /// IN ROLE
    pub member_of: Vec<RoleName>,
    /// ROLE
    pub members: Vec<RoleName>,
    pub admins: Vec<RoleName>,
}

/// GRANT or REVOKE of privileges.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub revoke: bool,
    pub privileges: Vec<Privilege>,
    /// `Table` stands for any relation.
    pub kind: ObjectKind,
    pub objects: GrantObjects,
    pub grantees: Vec<RoleName>,
    /// With `revoke`, only the option is taken away.
    pub grant_option: bool,
    pub granted_by: Option<RoleName>,
    pub cascade: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Privilege {
    /// In lower case; `all` for ALL PRIVILEGES.
    pub name: Name,
    pub columns: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GrantObjects {
    Named(Vec<QualifiedName>),
    /// ALL TABLES IN SCHEMA, or ALL SEQUENCES.
    InSchemas(Vec<Name>),
    /// ALTER DEFAULT PRIVILEGES: those that these roles will create in these schemas.
    Future {
        owners: Vec<RoleName>,
        schemas: Vec<Name>,
    },
}
