"""Questions, states and answers, and the `Model` protocol that everything above is written against."""
