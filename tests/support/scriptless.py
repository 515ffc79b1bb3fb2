"""A page as a browser with no JavaScript has it: its text, and its forms as they stand."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, client, url, response=None):
        super().__init__()
        self.client, self.response = client, response or client.get(url, follow=True)
        self.url = url if not self.response.redirect_chain else self.response.redirect_chain[-1][0]
        self.status, self.html = self.response.status_code, self.response.content.decode()
        self.buttons, self.fields = {}, []
        self._words, self._button, self._select = [], None, None
        self.feed(self.html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "button":
            self._button = (given, len(self._words))
        elif tag == "select":
            self._select = given["name"]
        elif tag == "option" and "selected" in given:
            self.fields.append((self._select, given["value"]))
        elif tag == "input" and (given.get("type") not in ("radio", "checkbox") or "checked" in given):
            self.fields.append((given["name"], given.get("value", "on" if "checked" in given else "")))

    def handle_data(self, data):
        self._words.append(data)

    def handle_endtag(self, tag):
        if tag == "button":
            given, start = self._button
            self.buttons[" ".join("".join(self._words[start:]).split())] = given
        elif tag in ("td", "th", "dt", "dd", "caption"):
            self._words.append(" ")

    @property
    def offer(self):
        return next((label for label, given in self.buttons.items() if given.get("value") == "approve"), None)

    def values(self, name):
        return [value for field, value in self.fields if field == name]

    def fill(self, values):
        self.fields = [field for field in self.fields if field[0] not in values] + list(values.items())
        return self

    def untick(self, name, *values):
        for value in values:
            self.fields.remove((name, str(value)))
        return self

    def press(self, label):
        button = self.buttons[label]
        pressed = [(button["name"], button.get("value", ""))] if "name" in button else []
        data = {}
        for name, value in self.fields + pressed:
            data.setdefault(name, []).append(value)
        return Page(self.client, self.url, self.client.post(self.url, data, follow=True))

    def approve(self):
        return self.press(self.offer)
