"""MLflow's tracking stores."""
