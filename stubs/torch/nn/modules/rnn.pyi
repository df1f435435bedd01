import torch
from torch._shapesafe import recurrent, recurrent_cell, require_less
from torch.nn import Module, Parameter

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}

class RNNBase(Module):
    def __init__(
        self,
        mode,
        input_size,
        hidden_size,
        num_layers=1,
        bias=True,
        batch_first=False,
        dropout=0.0,
        bidirectional=False,
        proj_size=0,
        device=None,
        dtype=None,
    ):
        super().__init__()
        if proj_size:
            require_less(proj_size, "proj_size", hidden_size, "hidden_size")
        self.mode = mode
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = dropout
        self.bidirectional = bidirectional
        self.proj_size = proj_size

        def make(name, *shape):
            self.register_parameter(name, Parameter(torch.empty(shape, device=device, dtype=dtype)))

        gates = _GATES[mode] * hidden_size
        width = proj_size or hidden_size
        directions = ("", "_reverse") if bidirectional else ("",)
        # Made apart as well, so that it is known even when the number of layers is not.
        make("weight_ih_l0", gates, input_size)
        for layer in range(num_layers):
            inputs = width * len(directions) if layer else input_size
            for direction in directions:
                make(f"weight_ih_l{layer}{direction}", gates, inputs)
                make(f"weight_hh_l{layer}{direction}", gates, width)
                if bias:
                    make(f"bias_ih_l{layer}{direction}", gates)
                    make(f"bias_hh_l{layer}{direction}", gates)
                if proj_size:
                    make(f"weight_hr_l{layer}{direction}", proj_size, hidden_size)

    def flatten_parameters(self):
        pass

    def reset_parameters(self):
        pass

    def forward(self, input, hx=None):
        return recurrent(
            input,
            hx,
            weight=self.weight_ih_l0,
            has_cell=self.mode == "LSTM",
            input_size=self.input_size,
            hidden_size=self.hidden_size,
            output_size=self.proj_size or self.hidden_size,
            num_layers=self.num_layers,
            bidirectional=self.bidirectional,
            batch_first=self.batch_first,
        )

class RNN(RNNBase):
    def __init__(self, input_size, hidden_size, num_layers=1, nonlinearity="tanh", *args, **kwargs):
        mode = "RNN_RELU" if nonlinearity == "relu" else "RNN_TANH"
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity

class LSTM(RNNBase):
    def __init__(self, *args, **kwargs):
        super().__init__("LSTM", *args, **kwargs)

class GRU(RNNBase):
    def __init__(self, *args, **kwargs):
        super().__init__("GRU", *args, **kwargs)

class RNNCellBase(Module):
    def __init__(self, input_size, hidden_size, bias, num_chunks, device=None, dtype=None):
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias
        gates = num_chunks * hidden_size
        self.weight_ih = Parameter(torch.empty(gates, input_size, device=device, dtype=dtype))
        self.weight_hh = Parameter(torch.empty(gates, hidden_size, device=device, dtype=dtype))
        row = torch.empty(gates, device=device, dtype=dtype)
        self.register_parameter("bias_ih", Parameter(row) if bias else None)
        self.register_parameter("bias_hh", Parameter(row) if bias else None)

    def reset_parameters(self):
        pass

class RNNCell(RNNCellBase):
    def __init__(
        self, input_size, hidden_size, bias=True, nonlinearity="tanh", device=None, dtype=None
    ):
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input, hx=None):
        return recurrent_cell(input, hx, self.weight_ih, self.weight_hh, has_cell=False)

class GRUCell(RNNCellBase):
    def __init__(self, input_size, hidden_size, bias=True, device=None, dtype=None):
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input, hx=None):
        return recurrent_cell(input, hx, self.weight_ih, self.weight_hh, has_cell=False)

class LSTMCell(RNNCellBase):
    def __init__(self, input_size, hidden_size, bias=True, device=None, dtype=None):
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input, hx=None):
        return recurrent_cell(input, hx, self.weight_ih, self.weight_hh, has_cell=True)
