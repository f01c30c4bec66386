//! The JSON form of a SQL value.

use std::sync::LazyLock;

use crate::json::{Json, write_string};
use crate::settings::Settings;
use crate::time::format;
use crate::{EvalContext, Result, Type, Value, to_text};

/// Appends a value as `to_json` gives it.
pub fn write_value(value: &Value, ty: &Type, context: &EvalContext, out: &mut String) -> Result<()> {
    write_separated(value, ty, ",", context, out)
}

/// As [`write_value`], with `separator` between the elements of the outermost array or record.
pub fn write_separated(
    value: &Value,
    ty: &Type,
    separator: &str,
    context: &EvalContext,
    out: &mut String,
) -> Result<()> {
    match (value, ty) {
        (Value::Null, _) => out.push_str("null"),
        (Value::Bool(truth), _) => out.push_str(if *truth { "true" } else { "false" }),
        (Value::Text(json), Type::Json) => out.push_str(json),
        (Value::Text(jsonb), Type::Jsonb) => Json::new(jsonb).write_text(out),
        (&Value::Int(number), Type::Int2 | Type::Int4 | Type::Int8) => {
            out.push_str(itoa::Buffer::new().format(number))
        }
        (Value::Text(text), _) => write_string(text, out),
        (Value::Bytes(shape), Type::Geometry(_)) => out.push_str(&crate::geometry::to_json(shape)?),
        (Value::List(values), Type::Record(fields)) => {
            out.push('{');
            for (position, (value, (name, ty))) in values.iter().zip(fields.iter()).enumerate() {
                out.push_str(if position > 0 { separator } else { "" });
                write_string(name, out);
                out.push(':');
                write_value(value, ty, context, out)?;
            }
            out.push('}');
        }
        (Value::List(elements), _) => {
            out.push('[');
            for (position, element) in elements.iter().enumerate() {
                out.push_str(if position > 0 { separator } else { "" });
                write_value(element, ty.element().unwrap_or(ty), context, out)?;
            }
            out.push(']');
        }
        (&Value::Int(moment), Type::Date | Type::Timestamp(_) | Type::TimestampTz(_)) => {
            write_string(&iso_8601(moment, ty, context), out)
        }
        _ => {
            let text = to_text(value, ty, context)?;
            let is_number = matches!(
                ty,
                Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric(_)
            );
            // JSON has no NaN or infinity, so those become strings.
            if is_number && text.ends_with(|c: char| c.is_ascii_digit()) {
                out.push_str(&text)
            } else {
                write_string(&text, out)
            }
        }
    }
    Ok(())
}

/// JSON ignores DateStyle, puts a `T` before the time, and always gives an offset's minutes.
fn iso_8601(moment: i64, ty: &Type, context: &EvalContext) -> String {
    static ISO: LazyLock<Settings> = LazyLock::new(Settings::default);
    let mut bytes = Vec::new();
    let zone = matches!(ty, Type::TimestampTz(_)).then_some(&context.settings.time_zone);
    match ty {
        Type::Date => format::date(moment as i32, &ISO, &mut bytes),
        _ => format::timestamp(moment, zone, &ISO, &mut bytes),
    }
    let text = String::from_utf8_lossy(&bytes);
    let (text, era) = text.split_at(text.trim_end_matches(" BC").len());
    let lacks_minutes = zone.is_some() && matches!(text.as_bytes(), [.., b'+' | b'-', _, _]);
    [text.replace(' ', "T").as_str(), if lacks_minutes { ":00" } else { "" }, era].concat()
}
