"""The enrolment store, and the thresholds that it decides with."""
