NAMES = {
    "sojourn.data.bouts": ["Bouts"],
}
