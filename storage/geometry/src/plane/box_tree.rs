//! A bounding volume hierarchy over items that come in any order.
//!
//! Each node halves its items along the axis on which they spread furthest. An R-tree's bulk load
//! takes the axes in turn instead, and so searches a long, thin line in the square root of its length.

use crate::Bounds;

const ITEMS_PER_LEAF: usize = 4;

pub(super) struct BoxTree<T> {
    items: Vec<(Bounds, T)>,
    /// Node `n` has the children `2n + 1` and `2n + 2`.
    nodes: Vec<Bounds>,
}

impl<T> BoxTree<T> {
    pub(super) fn new(mut items: Vec<(Bounds, T)>) -> Self {
        let mut nodes = vec![Bounds::NONE; 2 * items.len().div_ceil(ITEMS_PER_LEAF).next_power_of_two()];
        build(&mut items, 0, &mut nodes);
        Self { items, nodes }
    }

    /// Visits the items whose boxes meet a window.
    pub(super) fn search(&self, window: &Bounds, visit: &mut impl FnMut(&T)) {
        self.any(window, &mut |item| {
            visit(item);
            false
        });
    }

    /// Whether any item whose box meets a window passes a test.
    pub(super) fn any(&self, window: &Bounds, test: &mut impl FnMut(&T) -> bool) -> bool {
        self.any_below(&self.items, 0, window, test)
    }

    fn any_below(
        &self,
        items: &[(Bounds, T)],
        node: usize,
        window: &Bounds,
        test: &mut impl FnMut(&T) -> bool,
    ) -> bool {
        if items.len() <= ITEMS_PER_LEAF {
            return items.iter().any(|(bounds, item)| bounds.intersects(window) && test(item));
        }
        let (low, high) = items.split_at(items.len() / 2);
        self.nodes[node].intersects(window)
            && (self.any_below(low, 2 * node + 1, window, test)
                || self.any_below(high, 2 * node + 2, window, test))
    }
}

fn build<T>(items: &mut [(Bounds, T)], node: usize, nodes: &mut [Bounds]) {
    if items.len() <= ITEMS_PER_LEAF {
        return;
    }
    let centre = |bounds: &Bounds, axis: usize| bounds.min[axis].midpoint(bounds.max[axis]);
    let mut centres = Bounds::NONE;
    for (bounds, _) in items.iter() {
        nodes[node].merge(bounds);
        centres.add([centre(bounds, 0), centre(bounds, 1)]);
    }
    let axis = usize::from(centres.max[1] - centres.min[1] > centres.max[0] - centres.min[0]);
    let middle = items.len() / 2;
    items.select_nth_unstable_by(middle, |a, b| centre(&a.0, axis).total_cmp(&centre(&b.0, axis)));
    let (low, high) = items.split_at_mut(middle);
    build(low, 2 * node + 1, nodes);
    build(high, 2 * node + 2, nodes);
}
