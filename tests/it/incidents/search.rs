//! Word search, and comparisons in filters.
