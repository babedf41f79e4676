//! Caches, TLBs and branch predictors.
