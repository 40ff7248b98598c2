"""The types that every other layer shares.

Axis letters in array shapes, throughout the package:

    N rows        F features     A actions      D columns (features, then actions)
    E episodes    T time steps   B candidates   P principal components
    S splits      L leaves       G groups       I rounds
    C conditions  K clauses      R rules        M agents      X rollout requests
"""
