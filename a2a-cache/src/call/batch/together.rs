//! Polls the futures of a batch's items in step.

use std::future::poll_fn;
use std::task::Poll;

use crate::shared::Dispatch;
use crate::util::sync::Boxed;

/// Values that may make requests when they are dropped, as leases do. Those are sent together.
pub(super) struct DroppedTogether<T> {
    pub items: Vec<T>,
    pub dispatch: Dispatch,
}

impl<T> DroppedTogether<T> {
    pub(super) fn new(items: Vec<T>, dispatch: &Dispatch) -> Self {
        Self { items, dispatch: dispatch.clone() }
    }
}

impl<T> Drop for DroppedTogether<T> {
    fn drop(&mut self) {
        let _hold = self.dispatch.hold();
        self.items.clear();
    }
}

impl<T> DroppedTogether<Boxed<T>> {
    /// The futures' outputs, in the order in which they came.
    pub(super) async fn join(mut self) -> Vec<T> {
        let mut outputs =
            DroppedTogether::new(Vec::with_capacity(self.items.len()), &self.dispatch);
        poll_fn(|cx| {
            let _hold = self.dispatch.hold();
            self.items.retain_mut(|future| {
                future.as_mut().poll(cx).map(|output| outputs.items.push(output)).is_pending()
            });
            if self.items.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        std::mem::take(&mut outputs.items)
    }
}
