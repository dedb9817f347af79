"""Model-written texts of unequal length, and the public models that the tests run them through."""

PRETRAINED = ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-base"]

ARTICLES = [
    "summarize: The footbridge over the canal will close for six weeks from Monday while its deck is replaced. "
    "Inspectors found rot in a third of the planks last autumn. Walkers can cross at the lock, ten minutes to the "
    "north, and the towpath stays open on both banks.",
    "summarize: A late frost has damaged much of the valley's apricot blossom, and growers expect half a crop.",
    "summarize: The library will lend tools as well as books from next month. Members can borrow drills, ladders "
    "and sewing machines for a week at no charge.",
]
SUMMARIES = [
    "The canal footbridge closes for six weeks for a new deck.",
    "Frost halves the apricot crop.",
    "The library will lend tools for free.",
]
