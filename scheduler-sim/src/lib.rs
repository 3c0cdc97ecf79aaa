//! A fast model of kube-scheduler's filters, and node packing on top of it.
