"""Fitted estimators of scikit-learn, LightGBM and XGBoost in a sweep."""
