//! The one error type. What a caller does next depends on its SQLSTATE alone.

use std::{fmt, io};

use arrow::error::ArrowError;
use rustix::io::Errno;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Builds an [`Error`]: `err!(UNDEFINED_TABLE, "relation \"{name}\" does not exist")`.
#[macro_export]
macro_rules! err {
    ($state:ident, $($message:tt)+) => {
        $crate::Error::new($crate::SqlState::$state, format!($($message)+))
    };
}

/// Returns the error that [`err!`] builds.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::err!($($arguments)+))
    };
}

/// An error, or the body of a notice, in the shape of PostgreSQL's.
#[derive(Clone, Debug)]
pub struct Error(Box<ErrorFields>);

#[derive(Clone, Debug)]
pub struct ErrorFields {
    pub state: SqlState,
    /// Short, in lower case, quoting the object.
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub context: Option<String>,
    /// A byte offset into the query text.
    pub position: Option<usize>,
}

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(ErrorFields {
            state,
            message,
            detail: None,
            hint: None,
            context: None,
            position: None,
        }))
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn context(mut self, context: impl Into<String>) -> Self {
        self.0.context = Some(context.into());
        self
    }

    /// Points at a byte of the query text, unless a more exact place is already known.
    pub fn at(mut self, position: usize) -> Self {
        self.0.position.get_or_insert(position);
        self
    }

    /// For an error in stored SQL, whose offsets mean nothing in the user's query.
    pub fn without_position(mut self) -> Self {
        self.0.position = None;
        self
    }

    pub fn state(&self) -> SqlState {
        self.0.state
    }

    pub fn fields(&self) -> &ErrorFields {
        &self.0
    }

    /// `action` completes "could not ...", and names the file.
    pub fn io(action: impl fmt::Display, cause: &io::Error) -> Self {
        let state = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => SqlState::DISK_FULL,
            io::ErrorKind::NotFound => SqlState::UNDEFINED_FILE,
            io::ErrorKind::PermissionDenied => SqlState::INSUFFICIENT_PRIVILEGE,
            _ if is_out_of_descriptors(cause) => SqlState::INSUFFICIENT_RESOURCES,
            _ => SqlState::IO_ERROR,
        };
        Self::new(state, format!("could not {action}: {cause}"))
    }
}

/// Whether an open failed because the process, or the system, has no file descriptor left.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    let wrapped = std::error::Error::source(error).and_then(|source| source.downcast_ref::<io::Error>());
    matches!(Errno::from_io_error(wrapped.unwrap_or(error)), Some(Errno::MFILE | Errno::NFILE))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => match inner.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(other) => err!(INTERNAL_ERROR, "{other}"),
            },
            ArrowError::DivideByZero => err!(DIVISION_BY_ZERO, "division by zero"),
            ArrowError::ArithmeticOverflow(_) => err!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range"),
            other => err!(INTERNAL_ERROR, "{other}"),
        }
    }
}

impl From<seine_geometry::Error> for Error {
    fn from(error: seine_geometry::Error) -> Self {
        use seine_geometry::ErrorKind;
        let state = match error.kind {
            ErrorKind::Text => SqlState::INVALID_TEXT_REPRESENTATION,
            ErrorKind::Binary => SqlState::INVALID_BINARY_REPRESENTATION,
            ErrorKind::Argument => SqlState::INVALID_PARAMETER_VALUE,
            ErrorKind::Unsupported => SqlState::FEATURE_NOT_SUPPORTED,
            ErrorKind::Limit => SqlState::PROGRAM_LIMIT_EXCEEDED,
        };
        Self::new(state, error.message)
    }
}

/// One of PostgreSQL's five-character error codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlState(&'static str);

impl SqlState {
    pub fn code(self) -> &'static str {
        self.0
    }
}

macro_rules! states {
    ($($name:ident = $code:literal,)+) => {
        impl SqlState {
            $(pub const $name: Self = Self($code);)+

            pub fn from_code(code: &str) -> Option<Self> {
                [$(Self::$name),+].into_iter().find(|state| state.0 == code)
            }
        }
    };
}

states! {
    SUCCESSFUL_COMPLETION = "00000",
    WARNING = "01000",
    PRIVILEGE_NOT_REVOKED = "01006",
    PRIVILEGE_NOT_GRANTED = "01007",
    CONNECTION_FAILURE = "08006",
    PROTOCOL_VIOLATION = "08P01",
    FEATURE_NOT_SUPPORTED = "0A000",
    INVALID_GRANT_OPERATION = "0LP01",
    CARDINALITY_VIOLATION = "21000",
    DATA_EXCEPTION = "22000",
    STRING_DATA_RIGHT_TRUNCATION = "22001",
    NUMERIC_VALUE_OUT_OF_RANGE = "22003",
    NULL_VALUE_NOT_ALLOWED = "22004",
    INVALID_DATETIME_FORMAT = "22007",
    DATETIME_FIELD_OVERFLOW = "22008",
    INVALID_TIME_ZONE_DISPLACEMENT_VALUE = "22009",
    ESCAPE_CHARACTER_CONFLICT = "2200B",
    INVALID_USE_OF_ESCAPE_CHARACTER = "2200C",
    SEQUENCE_GENERATOR_LIMIT_EXCEEDED = "2200H",
    SUBSTRING_ERROR = "22011",
    DIVISION_BY_ZERO = "22012",
    INVALID_PRECEDING_OR_FOLLOWING_SIZE = "22013",
    INVALID_ARGUMENT_FOR_NTILE = "22014",
    INTERVAL_FIELD_OVERFLOW = "22015",
    INVALID_ARGUMENT_FOR_NTH_VALUE = "22016",
    INVALID_REGULAR_EXPRESSION = "2201B",
    INVALID_ARGUMENT_FOR_LOG = "2201E",
    INVALID_ARGUMENT_FOR_POWER_FUNCTION = "2201F",
    INVALID_ARGUMENT_FOR_WIDTH_BUCKET_FUNCTION = "2201G",
    INVALID_ROW_COUNT_IN_LIMIT_CLAUSE = "2201W",
    INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE = "2201X",
    CHARACTER_NOT_IN_REPERTOIRE = "22021",
    INVALID_PARAMETER_VALUE = "22023",
    INVALID_ESCAPE_SEQUENCE = "22025",
    ARRAY_SUBSCRIPT_ERROR = "2202E",
    INVALID_TABLESAMPLE_REPEAT = "2202G",
    INVALID_TABLESAMPLE_ARGUMENT = "2202H",
    INVALID_SQL_JSON_SUBSCRIPT = "22033",
    NON_NUMERIC_SQL_JSON_ITEM = "22036",
    SINGLETON_SQL_JSON_ITEM_REQUIRED = "22038",
    SQL_JSON_ARRAY_NOT_FOUND = "22039",
    SQL_JSON_MEMBER_NOT_FOUND = "2203A",
    SQL_JSON_NUMBER_NOT_FOUND = "2203B",
    SQL_JSON_OBJECT_NOT_FOUND = "2203C",
    INVALID_TEXT_REPRESENTATION = "22P02",
    INVALID_BINARY_REPRESENTATION = "22P03",
    BAD_COPY_FILE_FORMAT = "22P04",
    UNTRANSLATABLE_CHARACTER = "22P05",
    NOT_NULL_VIOLATION = "23502",
    UNIQUE_VIOLATION = "23505",
    CHECK_VIOLATION = "23514",
    INVALID_CURSOR_STATE = "24000",
    ACTIVE_SQL_TRANSACTION = "25001",
    READ_ONLY_SQL_TRANSACTION = "25006",
    NO_ACTIVE_SQL_TRANSACTION = "25P01",
    IN_FAILED_SQL_TRANSACTION = "25P02",
    IDLE_IN_TRANSACTION_SESSION_TIMEOUT = "25P03",
    INVALID_SQL_STATEMENT_NAME = "26000",
    INVALID_AUTHORIZATION_SPECIFICATION = "28000",
    INVALID_PASSWORD = "28P01",
    DEPENDENT_OBJECTS_STILL_EXIST = "2BP01",
    INVALID_CURSOR_NAME = "34000",
    INVALID_SAVEPOINT_SPECIFICATION = "3B001",
    INVALID_CATALOG_NAME = "3D000",
    INVALID_SCHEMA_NAME = "3F000",
    SERIALIZATION_FAILURE = "40001",
    DEADLOCK_DETECTED = "40P01",
    INSUFFICIENT_PRIVILEGE = "42501",
    SYNTAX_ERROR = "42601",
    INVALID_NAME = "42602",
    INVALID_COLUMN_DEFINITION = "42611",
    NAME_TOO_LONG = "42622",
    DUPLICATE_COLUMN = "42701",
    AMBIGUOUS_COLUMN = "42702",
    UNDEFINED_COLUMN = "42703",
    UNDEFINED_OBJECT = "42704",
    DUPLICATE_OBJECT = "42710",
    DUPLICATE_ALIAS = "42712",
    AMBIGUOUS_FUNCTION = "42725",
    GROUPING_ERROR = "42803",
    DATATYPE_MISMATCH = "42804",
    WRONG_OBJECT_TYPE = "42809",
    INVALID_FOREIGN_KEY = "42830",
    CANNOT_COERCE = "42846",
    UNDEFINED_FUNCTION = "42883",
    GENERATED_ALWAYS = "428C9",
    RESERVED_NAME = "42939",
    UNDEFINED_TABLE = "42P01",
    UNDEFINED_PARAMETER = "42P02",
    DUPLICATE_CURSOR = "42P03",
    DUPLICATE_DATABASE = "42P04",
    DUPLICATE_PREPARED_STATEMENT = "42P05",
    DUPLICATE_SCHEMA = "42P06",
    DUPLICATE_TABLE = "42P07",
    AMBIGUOUS_PARAMETER = "42P08",
    AMBIGUOUS_ALIAS = "42P09",
    INVALID_COLUMN_REFERENCE = "42P10",
    INVALID_CURSOR_DEFINITION = "42P11",
    INVALID_TABLE_DEFINITION = "42P16",
    INVALID_OBJECT_DEFINITION = "42P17",
    INDETERMINATE_DATATYPE = "42P18",
    INVALID_RECURSION = "42P19",
    WINDOWING_ERROR = "42P20",
    COLLATION_MISMATCH = "42P21",
    INDETERMINATE_COLLATION = "42P22",
    INSUFFICIENT_RESOURCES = "53000",
    DISK_FULL = "53100",
    OUT_OF_MEMORY = "53200",
    TOO_MANY_CONNECTIONS = "53300",
    CONFIGURATION_LIMIT_EXCEEDED = "53400",
    PROGRAM_LIMIT_EXCEEDED = "54000",
    STATEMENT_TOO_COMPLEX = "54001",
    TOO_MANY_COLUMNS = "54011",
    TOO_MANY_ARGUMENTS = "54023",
    OBJECT_NOT_IN_PREREQUISITE_STATE = "55000",
    OBJECT_IN_USE = "55006",
    CANT_CHANGE_RUNTIME_PARAM = "55P02",
    LOCK_NOT_AVAILABLE = "55P03",
    QUERY_CANCELED = "57014",
    ADMIN_SHUTDOWN = "57P01",
    IDLE_SESSION_TIMEOUT = "57P05",
    IO_ERROR = "58030",
    UNDEFINED_FILE = "58P01",
    DUPLICATE_FILE = "58P02",
    CONFIG_FILE_ERROR = "F0000",
    INTERNAL_ERROR = "XX000",
    DATA_CORRUPTED = "XX001",
}

/// A bug fails the statement that met it, and nothing else.
pub fn contain_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("unknown cause");
        Err(crate::err!(INTERNAL_ERROR, "internal error: {text}").hint("This is a bug in Seine."))
    })
}
