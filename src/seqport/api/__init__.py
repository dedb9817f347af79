"""The classes that users import. They put the core together with whichever add-ons a model or a flag asks for."""
