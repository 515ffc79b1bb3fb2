"""What a request's lists show: flags, figures and the change since the last run. They are frozen with its document."""
