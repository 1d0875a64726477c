"""Operations on whole arrays, written as a user would write them: with `core`, and nothing lower.

Each family of ops has a file, or a folder of its ops, programs and schedules. They share:

    order.py         the order of a long sum, which is part of the result
    schedules.py     what tuning has in common, none of which is
    accumulators.py  the types that an op computes in and returns
    ranges.py        noticing a sum that has overflowed or underflowed
    rows.py          the walk along a row, which is public
    views.py         arrays of any rank as the few axes that a program takes
    packing.py       the same by copying, for arrays of many short axes
    devices.py       the little that differs between host and device arrays
"""
