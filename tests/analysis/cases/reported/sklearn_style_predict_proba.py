"""An estimator with a scikit-learn interface."""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class TorchClassifier:
    def fit(self, X, y):
        self.module_ = nn.Sequential(nn.Linear(X.shape[1], 16), nn.ReLU(), nn.Linear(16, 2))
        opt = torch.optim.Adam(self.module_.parameters(), lr=0.05)
        for _ in range(10):
            opt.zero_grad()
            F.cross_entropy(self.module_(torch.as_tensor(X)), torch.as_tensor(y)).backward()
            opt.step()
        return self

    def predict_proba(self, X):
        return self.module_.forward(torch.as_tensor(X)).softmax(1).data.numpy()  # expect: TL401


X = np.random.RandomState(0).randn(60, 4).astype(np.float32)
print(f"{TorchClassifier().fit(X, (X[:, 0] > 0).astype(np.int64)).predict_proba(X)[:, 1].mean():.5f}")
