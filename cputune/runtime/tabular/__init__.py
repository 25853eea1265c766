"""Drop-ins for scikit-learn, LightGBM and XGBoost models. `tuning.tune` is the way in."""
