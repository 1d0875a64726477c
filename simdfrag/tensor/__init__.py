"""Operations on whole arrays, written as programs in the public language."""
