//! `pg_proc`, `pg_operator` and `information_schema.routines`, from the tables that drive binding.
//!
//! A routine's oid is its place in the order of names, so it is the same at every start of one version.

use std::sync::LazyLock;

use seine_functions::aggregates::{AggregateFunction, WindowOnlyFunction};
use seine_functions::{Body, Parameter, Signature, Volatility};
use seine_types::{BUILTINS, Oid, Result, Type};

use super::rows::{RowList, row};
use super::type_rows::{PSEUDO_TYPES, io_functions};
use super::{FUNCTIONS, RelationRegistry};
use crate::context::StatementContext;

const FIRST_ROUTINE: u32 = 7000;
/// What `pg_type.typsubscript` names for an array.
pub(super) const ARRAY_SUBSCRIPTS: &str = "array_subscript_handler";

pub(super) struct Routine {
    pub(super) name: String,
    /// `None` for a type's own functions, which the catalogs name but SQL cannot call.
    signature: Option<&'static Signature>,
    /// `prokind`.
    kind: char,
    volatility: Volatility,
    strict: bool,
    returns_set: bool,
    defaults: usize,
}

static ROUTINES: LazyLock<Vec<Routine>> = LazyLock::new(|| {
    let plain = |name: &str, signature, kind| Routine {
        name: name.into(),
        signature,
        kind,
        volatility: Volatility::Immutable,
        strict: false,
        returns_set: false,
        defaults: 0,
    };
    let functions = FUNCTIONS.listed().map(|function| Routine {
        volatility: function.volatility,
        strict: function.strict,
        returns_set: matches!(function.body, Body::Set(_)),
        defaults: function.defaults.len(),
        ..plain(function.name, Some(&function.signature), 'f')
    });
    let mut routines: Vec<_> = functions.collect();
    routines.extend(AggregateFunction::all().iter().map(|f| plain(f.name, Some(&f.signature), 'a')));
    routines.extend(WindowOnlyFunction::all().iter().map(|f| plain(f.name, Some(&f.signature), 'w')));
    let families =
        [(Type::array_of(Type::Int4), ""), (Type::Enum(Oid(0)), ""), (Type::Record([].into()), "record")];
    let types = BUILTINS.iter().map(|builtin| (builtin.ty.clone(), builtin.name)).chain(families);
    let names = types.flat_map(|(ty, name)| io_functions(&ty, name)).chain([ARRAY_SUBSCRIPTS.into()]);
    routines.extend(names.map(|name| plain(&name, None, 'f')));
    routines.sort_by(|a, b| a.name.cmp(&b.name));
    routines
});

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        1255,
        "pg_proc",
        "oid oid, proname name, pronamespace oid=11, proowner oid=10, prolang oid=12, procost float4=1,
        prorows float4, provariadic oid, prosupport regproc=0, prokind char, prosecdef bool=f,
        proleakproof bool=f, proisstrict bool, proretset bool, provolatile char, proparallel char=s,
        pronargs int2, pronargdefaults int2, prorettype oid, proargtypes oidvector, proallargtypes oid[]=null,
        proargmodes char[]=null, proargnames text[]=null, proargdefaults text=null, protrftypes oid[]=null,
        prosrc text, probin text=null, prosqlbody text=null, proconfig text[]=null, proacl text[]=null",
        functions,
    );
    registry.add(
        13377,
        "information_schema.routines",
        "specific_catalog name, specific_schema name=pg_catalog, specific_name name, routine_catalog name,
        routine_schema name=pg_catalog, routine_name name, routine_type varchar, module_catalog name=null,
        module_schema name=null, module_name name=null, udt_catalog name=null, udt_schema name=null,
        udt_name name=null, data_type varchar, character_maximum_length int4=null,
        character_octet_length int4=null, character_set_catalog name=null, character_set_schema name=null,
        character_set_name name=null, collation_catalog name=null, collation_schema name=null,
        collation_name name=null, numeric_precision int4=null, numeric_precision_radix int4=null,
        numeric_scale int4=null, datetime_precision int4=null, interval_type varchar=null,
        interval_precision int4=null, type_udt_catalog name=null, type_udt_schema name=null,
        type_udt_name name=null, scope_catalog name=null, scope_schema name=null, scope_name name=null,
        maximum_cardinality int4=null, dtd_identifier name=null, routine_body varchar=EXTERNAL,
        routine_definition varchar=null, external_name varchar=null, external_language varchar=INTERNAL,
        parameter_style varchar=GENERAL, is_deterministic varchar, sql_data_access varchar=MODIFIES,
        is_null_call varchar, sql_path varchar=null, schema_level_routine varchar=YES,
        max_dynamic_result_sets int4=0, is_user_defined_cast varchar=null,
        is_implicitly_invocable varchar=null, security_type varchar=INVOKER,
        to_sql_specific_catalog name=null, to_sql_specific_schema name=null, to_sql_specific_name name=null,
        as_locator varchar=NO, created timestamptz=null, last_altered timestamptz=null,
        new_savepoint_level varchar=null, is_udt_dependent varchar=NO,
        result_cast_from_data_type varchar=null, result_cast_as_locator varchar=null,
        result_cast_char_max_length int4=null, result_cast_char_octet_length int4=null,
        result_cast_char_set_catalog name=null, result_cast_char_set_schema name=null,
        result_cast_char_set_name name=null, result_cast_collation_catalog name=null,
        result_cast_collation_schema name=null, result_cast_collation_name name=null,
        result_cast_numeric_precision int4=null, result_cast_numeric_precision_radix int4=null,
        result_cast_numeric_scale int4=null, result_cast_datetime_precision int4=null,
        result_cast_interval_type varchar=null, result_cast_interval_precision int4=null,
        result_cast_type_udt_catalog name=null, result_cast_type_udt_schema name=null,
        result_cast_type_udt_name name=null, result_cast_scope_catalog name=null,
        result_cast_scope_schema name=null, result_cast_scope_name name=null,
        result_cast_maximum_cardinality int4=null, result_cast_dtd_identifier name=null",
        standard_routines,
    );
    registry.add(
        2617,
        "pg_operator",
        "oid oid, oprname name, oprnamespace oid=11, oprowner oid=10, oprkind char, oprcanmerge bool=f,
        oprcanhash bool=f, oprleft oid, oprright oid, oprresult oid, oprcom oid=0, oprnegate oid=0,
        oprcode regproc, oprrest regproc=0, oprjoin regproc=0",
        |context| {
            let rows = all().filter(|(_, routine)| routine.is_operator()).map(|(oid, routine)| {
                let mut operands = routine.parameters(context);
                let right = operands.pop().unwrap_or_default();
                let left = operands.pop();
                let kind = if left.is_some() { 'b' } else { 'l' };
                row![oid, &routine.name, kind, left.unwrap_or_default(), right, routine.result(context), oid]
            });
            Ok(rows.collect())
        },
    );
}

fn functions(context: &StatementContext) -> Result<RowList> {
    let rows = all().map(|(oid, routine)| {
        let parameters = routine.parameters(context);
        let variadic = parameters.last().filter(|_| routine.is_variadic());
        row![
            oid,
            &routine.name,
            f64::from(routine.returns_set),
            variadic.copied().unwrap_or_default(),
            routine.kind,
            routine.strict,
            routine.returns_set,
            match routine.volatility {
                Volatility::Immutable => 'i',
                Volatility::Stable => 's',
                Volatility::Volatile => 'v',
            },
            parameters.len(),
            routine.defaults,
            routine.result(context),
            parameters,
            &routine.name,
        ]
    });
    Ok(rows.collect())
}

fn standard_routines(context: &StatementContext) -> Result<RowList> {
    let yes = |holds: bool| if holds { "YES" } else { "NO" };
    let rows = all().filter(|(_, routine)| !routine.is_operator()).map(|(oid, routine)| {
        let result = super::names::type_name(routine.result(context), context);
        row![
            context.database_name(),
            format!("{}_{}", routine.name, oid.0),
            context.database_name(),
            &routine.name,
            (routine.kind == 'f').then_some("FUNCTION"),
            result.map(|name| if name.ends_with("[]") { "ARRAY".to_owned() } else { name }),
            yes(routine.volatility == Volatility::Immutable),
            yes(routine.strict)
        ]
    });
    Ok(rows.collect())
}

fn all() -> impl Iterator<Item = (Oid, &'static Routine)> {
    (FIRST_ROUTINE..).map(Oid).zip(ROUTINES.iter())
}

pub(super) fn by_oid(oid: Oid) -> Option<&'static Routine> {
    ROUTINES.get(oid.0.checked_sub(FIRST_ROUTINE)? as usize)
}

pub(super) fn named(name: &str) -> impl Iterator<Item = (Oid, &'static Routine)> {
    let first = ROUTINES.partition_point(|routine| routine.name.as_str() < name);
    let from_there = (FIRST_ROUTINE + first as u32..).map(Oid).zip(&ROUTINES[first..]);
    from_there.take_while(move |(_, routine)| routine.name == name)
}

/// The first routine of this name, or 0.
pub(super) fn oid_of(name: &str) -> Oid {
    named(name).next().map_or(Oid(0), |(oid, _)| oid)
}

impl Routine {
    fn is_operator(&self) -> bool {
        !self.name.starts_with(|c: char| c.is_alphabetic() || c == '_')
    }

    fn is_variadic(&self) -> bool {
        self.signature.is_some_and(|signature| signature.variadic)
    }

    pub(super) fn parameters(&self, context: &StatementContext) -> Vec<Oid> {
        self.signature
            .iter()
            .flat_map(|signature| &signature.parameters)
            .map(|p| type_oid(p, context))
            .collect()
    }

    fn result(&self, context: &StatementContext) -> Oid {
        self.signature.map_or_else(
            || seine_types::oid(&Type::Void, context),
            |signature| type_oid(&signature.result, context),
        )
    }

    /// The parameters' types, with `separator` between them.
    pub(super) fn show_parameters(&self, separator: &str, context: &StatementContext) -> String {
        let names =
            self.parameters(context).into_iter().filter_map(|oid| super::names::type_name(oid, context));
        names.collect::<Vec<_>>().join(separator)
    }

    pub(super) fn show_result(&self, context: &StatementContext) -> Option<String> {
        let name = super::names::type_name(self.result(context), context)?;
        Some(if self.returns_set { format!("SETOF {name}") } else { name })
    }
}

fn type_oid(parameter: &Parameter, context: &StatementContext) -> Oid {
    match parameter {
        Parameter::Exact(ty) => seine_types::oid(ty, context),
        Parameter::AnyRecord => seine_types::oid(&Type::Record([].into()), context),
        pseudo => Oid(PSEUDO_TYPES.iter().find(|(known, ..)| known == pseudo).map_or(0, |(_, oid, _)| *oid)),
    }
}
