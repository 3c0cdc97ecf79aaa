//! The contract between Tidewater and a cloud.
