"""scikit-learn's estimators as students. scikit-learn is imported only once one is given."""
