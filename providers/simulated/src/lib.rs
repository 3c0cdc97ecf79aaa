//! A cloud in memory, for Tidewater's demo, simulations and tests.
