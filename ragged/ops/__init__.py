"""Operations on row splits and flat values. `ragged.methods` makes them methods."""
