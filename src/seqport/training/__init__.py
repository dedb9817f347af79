"""Seq2SeqTrainer and its parts. It knows a model only by `seqport.models.protocol.Seq2SeqModel`."""
