"""Special functions, quadrature and one-dimensional laws. Knows no manifold."""
