"""The analysis that turns source into facts about autograd graphs."""
