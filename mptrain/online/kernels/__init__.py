"""The compiled half of the sparse learner. Only the compiler process imports it."""
