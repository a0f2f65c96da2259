//! provider-kubernetes' kinds: Objects, their provider configs, and collections.

pub mod collection;
pub mod object;
pub mod provider_config;
