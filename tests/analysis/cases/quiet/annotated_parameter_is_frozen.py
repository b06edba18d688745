from torch.nn import Parameter

def fix_in_place(table: Parameter):
    table.requires_grad = False
