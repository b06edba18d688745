model = torchvision.models.resnet50(pretrained=True)
model.requires_grad = False  # expect: TL403
model.fc = nn.Linear(2048, n_classes)
