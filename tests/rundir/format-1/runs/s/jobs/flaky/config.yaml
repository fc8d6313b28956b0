rate: 3.1
