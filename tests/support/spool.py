class ListSpool(list):
    def put(self, data):
        self.append(data)
        return len(self) - 1

    def get(self, key):
        return self[key]

    def size(self, key):
        return len(self[key])
