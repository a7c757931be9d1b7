"""Each op in plain torch: the readable definition, the test oracle and the path for other devices."""
