"""Running a function in float64 beside its real run, with any one op's losses switched on."""
