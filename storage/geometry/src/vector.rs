//! Arithmetic on vectors in three dimensions.

pub(crate) type Vector = [f64; 3];

#[inline]
pub(crate) fn subtract(a: Vector, b: Vector) -> Vector {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

/// `from + scale × step`.
#[inline]
pub(crate) fn add_scaled(from: Vector, scale: f64, step: Vector) -> Vector {
    [from[0] + scale * step[0], from[1] + scale * step[1], from[2] + scale * step[2]]
}

#[inline]
pub(crate) fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

#[inline]
pub(crate) fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

#[inline]
pub(crate) fn distance_between(a: Vector, b: Vector) -> f64 {
    dot(subtract(a, b), subtract(a, b)).sqrt()
}

/// `None` for a vector without a direction.
#[inline]
pub(crate) fn normalize(vector: Vector) -> Option<Vector> {
    let length = dot(vector, vector).sqrt();
    (length > 0.0).then(|| vector.map(|part| part / length))
}
