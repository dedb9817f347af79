"""Rows into padded batches, in NumPy."""

from seqport.collators.seq2seq import DataCollatorForSeq2Seq, decoder_inputs_for, shift_right

__all__ = ["DataCollatorForSeq2Seq", "decoder_inputs_for", "shift_right"]
