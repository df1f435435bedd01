import torch
import torchvision
from torch import nn, optim
from torchvision import transforms as T

device = "cuda" if torch.cuda.is_available() else "cpu"
pipeline = T.Compose([T.RandomResizedCrop(64), T.ToTensor()])
sets = {name: torchvision.datasets.FakeData(12, (3, 80, 80), 5, pipeline) for name in ("train", "val")}
loaders = {name: torch.utils.data.DataLoader(data, batch_size=4) for name, data in sets.items()}

model = torchvision.models.resnet18(weights=None).to(device)
for parameter in model.parameters():
    parameter.requires_grad = False
model.fc = nn.Linear(model.fc.in_features, 5).to(device)
optimizer = optim.SGD(model.fc.parameters(), lr=0.01)
criterion = nn.CrossEntropyLoss()

for epoch in range(2):
    for phase in ["train", "val"]:
        model.train(phase == "train")
        total, right = 0.0, 0
        for inputs, labels in loaders[phase]:
            inputs, labels = inputs.to(device), labels.to(device)
            optimizer.zero_grad()
            with torch.set_grad_enabled(phase == "train"):
                outputs = model(inputs)
                _, predicted = torch.max(outputs, 1)
                loss = criterion(outputs, labels)
                if phase == "train":
                    loss.backward()
                    optimizer.step()
            total += loss.item() * inputs.size(0)
            right += torch.sum(predicted == labels.data)
        print(phase, total / len(sets[phase]), right.double() / len(sets[phase]))
