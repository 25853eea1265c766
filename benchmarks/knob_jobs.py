"""Jobs whose best setting is inside an object that `setup` returns. One call is `work(setup())`.

Nothing here imports cputune, so any release can sweep them. Each `setup` takes no argument, so
that a sweep has to find the knobs by itself.
"""


def grid_setup():
    """A search on every CPU, around a model that also takes every CPU."""
    from lightgbm import LGBMClassifier
    from sklearn.datasets import make_classification
    from sklearn.model_selection import GridSearchCV

    features, labels = make_classification(4000, 30, n_informative=12, random_state=0)
    model = LGBMClassifier(n_estimators=25, random_state=0, verbose=-1)
    grid = {"num_leaves": [15, 31], "learning_rate": [0.05, 0.1]}
    return GridSearchCV(model, grid, cv=3, n_jobs=-1), features, labels


def grid_work(state):
    search, features, labels = state
    return search.fit(features, labels).cv_results_["mean_test_score"]


def loader_setup():
    """Worker processes for data that is already in memory."""
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    seeded = torch.Generator().manual_seed(0)
    features = torch.randn(2048, 64, generator=seeded)
    labels = torch.randint(10, (2048,), generator=seeded)
    return DataLoader(TensorDataset(features, labels), batch_size=32, num_workers=2)


def loader_work(loader):
    return sum(features.square().sum() + labels.sum() for features, labels in loader)


def training_setup():
    """A small convolutional network, its optimiser and eight shuffled batches."""
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    def block(inputs, outputs):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    torch.manual_seed(0)
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 10)]
    model = nn.Sequential(*block(3, 32), *block(32, 64), *block(64, 64), *head)
    data = TensorDataset(torch.randn(256, 3, 32, 32), torch.randint(10, (256,)))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return model, optimiser, DataLoader(data, batch_size=32, shuffle=True)


def training_work(state):
    from torch.nn.functional import cross_entropy

    model, optimiser, loader = state
    total = 0.0
    for images, labels in loader:
        optimiser.zero_grad()
        loss = cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        total += loss.item()
    return total / len(loader)


JOBS = {
    "grid": (grid_setup, grid_work),
    "loader": (loader_setup, loader_work),
    "training": (training_setup, training_work),
}
