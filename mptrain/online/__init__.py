"""The hashed sparse learner, which reads Vowpal Wabbit's text and gives its answers."""
